-- What a metered call was charged for, as JSON.
ALTER TABLE transactions ADD COLUMN metered_usage TEXT NOT NULL DEFAULT '';

-- The summary's search terms have a new form. It is built again from the transactions.
DELETE FROM summary_blocks;
DELETE FROM summary_changes;
DELETE FROM summary_totals;
-- The deferred flow. Payments from before it have earned nothing.
ALTER TABLE transactions ADD COLUMN earns BIGINT NOT NULL DEFAULT 0;
ALTER TABLE transactions ADD COLUMN is_deferred BIGINT NOT NULL DEFAULT 0;

-- One row for each payer, network and currency of a site that defers.
CREATE TABLE standings (
    payer     {bytes} PRIMARY KEY,
    paid      BIGINT NOT NULL,
    unsettled BIGINT NOT NULL,
    lost      BIGINT NOT NULL
) {clustered};

-- What counts against a site's loss budget: one row for all that is unsettled, and one for each hour's losses.
CREATE TABLE at_risk (
    budget       {bytes} NOT NULL,
    counts_until BIGINT NOT NULL,
    amount       BIGINT NOT NULL,
    PRIMARY KEY (budget, counts_until)
) {clustered};
-- The key that signed for the payer, if it is not the payer's own.
ALTER TABLE transactions ADD COLUMN signer TEXT NOT NULL DEFAULT '';
