-- A server of format 1 that is still running does not notice a migration, and each attempt to pay that it
-- wrote from now on would be booked as a sale. All its writes name this column, so the new name stops them.
ALTER TABLE transactions RENAME COLUMN duration_ms TO execution_ms;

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

-- An ordinary sale's entry is in its transaction's row: so many milliseconds after created_at, for the amount
-- plus sale_excess. A delay of -1 says that there is no sale, and -2 that its entry is in the table of entries.
ALTER TABLE transactions ADD COLUMN sale_delay BIGINT NOT NULL DEFAULT 0;
ALTER TABLE transactions ADD COLUMN sale_excess BIGINT NOT NULL DEFAULT 0;
ALTER TABLE transactions ADD COLUMN order_id TEXT NOT NULL DEFAULT '';

-- What has gone back of the payment. Each column is a field of Returns.
ALTER TABLE transactions ADD COLUMN refunded BIGINT NOT NULL DEFAULT 0;
ALTER TABLE transactions ADD COLUMN charged_back BIGINT NOT NULL DEFAULT 0;
ALTER TABLE transactions ADD COLUMN refund_amount BIGINT NOT NULL DEFAULT 0;
ALTER TABLE transactions ADD COLUMN refund_id TEXT NOT NULL DEFAULT '';
ALTER TABLE transactions ADD COLUMN unnamed BIGINT NOT NULL DEFAULT 0;
ALTER TABLE transactions ADD COLUMN overspent BIGINT NOT NULL DEFAULT 0;
ALTER TABLE transactions ADD COLUMN corrected BIGINT NOT NULL DEFAULT 0;

-- Every other movement of money. No row is ever changed or deleted.
CREATE TABLE entries (
    id             {id} PRIMARY KEY,
    at             BIGINT NOT NULL,
    kind           TEXT NOT NULL,
    site           TEXT NOT NULL,
    mode           TEXT NOT NULL,
    amount         BIGINT NOT NULL CHECK (amount >= 0),
    currency       TEXT NOT NULL,
    transaction_id {id} NOT NULL DEFAULT '',
    capability     TEXT NOT NULL DEFAULT '',
    channel        TEXT NOT NULL DEFAULT '',
    rail           TEXT NOT NULL DEFAULT '',
    payer          TEXT NOT NULL DEFAULT '',
    balance        {id} NOT NULL DEFAULT '',
    reference      TEXT NOT NULL DEFAULT '',
    corrects       TEXT NOT NULL DEFAULT '',
    corrected_kind TEXT NOT NULL DEFAULT '',
    reason         TEXT NOT NULL DEFAULT '',
    actor          TEXT NOT NULL DEFAULT ''
);

CREATE INDEX entries_dated ON entries (at, id);
CREATE INDEX entries_of_transaction ON entries (transaction_id);
CREATE INDEX entries_of_balance ON entries (balance, at, id) WHERE balance <> '';

-- At most one row: no entry can be dated before closed_until any more.
CREATE TABLE closing (
    id           BIGINT PRIMARY KEY,
    closed_until BIGINT NOT NULL
);

-- At most one row: how far summary_totals has added up the entries. Emptying both tables has them built again.
CREATE TABLE summary_progress (
    id             BIGINT PRIMARY KEY,
    totalled_until BIGINT NOT NULL
);

ALTER TABLE summary_blocks DROP COLUMN share;

-- What follows gives earlier records their entries. A sale keeps the date by which it was
-- reported, which is its transaction's beginning, so an ordinary sale's row is not touched.
UPDATE transactions SET
    refunded = CASE WHEN payment = 'refunded' THEN amount ELSE 0 END,
    refund_amount = refunding * amount,
    sale_delay = CASE
        WHEN payment NOT IN ('settled', 'refunded', 'reused') OR reused_from <> '' THEN -1
        -- A hold: its call is still running, or has failed.
        WHEN prepaid = 1 AND delivery NOT IN ('delivered', 'unconfirmed') AND (owner <> '' OR payment = 'refunded') THEN -1
        WHEN funds <> '' THEN -2
        ELSE 0
    END
WHERE payment <> 'settled' OR refunding = 1 OR reused_from <> '' OR funds <> '' OR owner <> '';

INSERT INTO entries (id, at, kind, site, mode, amount, currency, transaction_id, capability, channel, rail, payer, balance, reference)
SELECT id || '-0-' || step.number, CASE WHEN step.number = '0' THEN created_at ELSE updated_at END, step.kind,
    site, mode, amount, currency, id, capability, channel, rail, payer, CASE WHEN prepaid = 1 THEN payer ELSE funds END,
    CASE step.number WHEN '0' THEN reference WHEN '1' THEN refund_reference ELSE '' END
FROM (SELECT * FROM transactions WHERE payment = 'refunded' OR sale_delay = -2) t
CROSS JOIN (
    SELECT '0' AS number, 'credit_bought' AS kind UNION ALL SELECT '1', 'refund'
    UNION ALL SELECT '1', 'credit_returned' UNION ALL SELECT '2', 'credit_withdrawn'
) step
WHERE CASE step.kind
    WHEN 'credit_bought' THEN sale_delay = -2
    WHEN 'refund' THEN payment = 'refunded' AND prepaid = 0
    WHEN 'credit_returned' THEN payment = 'refunded' AND prepaid = 1 AND sale_delay = 0
    ELSE payment = 'refunded' AND sale_delay = -2
END;

-- A grant is at most a million, so its amount is exact even where NUMERIC is a float.
-- MATERIALIZED keeps the database from reading other documents as JSON, which some are not.
WITH g AS MATERIALIZED (
    SELECT id, group_key, {json} ->> 'action' AS action, {json} ->> 'at' AS moment, {json} ->> 'amount' AS amount,
        {json} ->> 'reason' AS reason, {json} ->> 'by' AS actor
    FROM documents WHERE kind = 'credit-entry'
)
INSERT INTO entries (id, at, kind, site, mode, amount, currency, payer, balance, reason, actor)
SELECT g.id, CAST(round({millis}) AS BIGINT), 'credit_granted', b.site, b.mode,
    CAST(round(CAST(g.amount AS NUMERIC) * 1000000000) AS BIGINT), b.currency, b.id, b.id, g.reason, g.actor
FROM g JOIN balances b ON b.id = g.group_key
WHERE g.action = 'granted';

-- A repayment's only date is in its id, whose first ten digits hold the milliseconds and two more bits.
INSERT INTO entries (id, at, kind, site, mode, amount, currency, payer, balance, reference)
SELECT id, (
        ({position}(digits, substr(id, 1, 1)) - 1) * CAST(35184372088832 AS BIGINT) +
        ({position}(digits, substr(id, 2, 1)) - 1) * CAST(1099511627776 AS BIGINT) +
        ({position}(digits, substr(id, 3, 1)) - 1) * CAST(34359738368 AS BIGINT) +
        ({position}(digits, substr(id, 4, 1)) - 1) * CAST(1073741824 AS BIGINT) +
        ({position}(digits, substr(id, 5, 1)) - 1) * CAST(33554432 AS BIGINT) +
        ({position}(digits, substr(id, 6, 1)) - 1) * CAST(1048576 AS BIGINT) +
        ({position}(digits, substr(id, 7, 1)) - 1) * CAST(32768 AS BIGINT) +
        ({position}(digits, substr(id, 8, 1)) - 1) * CAST(1024 AS BIGINT) +
        ({position}(digits, substr(id, 9, 1)) - 1) * CAST(32 AS BIGINT) +
        ({position}(digits, substr(id, 10, 1)) - 1) * CAST(1 AS BIGINT)
    ) / 4, 'credit_repaid', site, mode, amount, currency, balance, balance, reference
FROM repayments CROSS JOIN (SELECT '0123456789abcdefghijklmnopqrstuv' AS digits) base32;

DROP TABLE repayments;

UPDATE transactions SET order_id = placed.order_id
FROM (SELECT id AS session_id, {json} ->> 'id' AS order_id FROM documents WHERE kind = 'checkout-order') placed
WHERE subject = placed.session_id AND subject <> '' AND payment IN ('settled', 'refunded') AND execution = 'succeeded';
