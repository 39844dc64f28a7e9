-- What the payer authorized, less the amount. Storing the difference leaves every earlier row as it is.
ALTER TABLE transactions ADD COLUMN uncaptured BIGINT NOT NULL DEFAULT 0;
