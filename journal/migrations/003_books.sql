-- What a metered call was charged for, as JSON.
ALTER TABLE transactions ADD COLUMN metered_usage TEXT NOT NULL DEFAULT '';

-- The summary's search terms have a new form. It is built again from the transactions.
DELETE FROM summary_blocks;
DELETE FROM summary_changes;
DELETE FROM summary_totals;
