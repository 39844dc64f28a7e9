-- What a metered call was charged for, as JSON.
ALTER TABLE transactions ADD COLUMN metered_usage TEXT NOT NULL DEFAULT '';
