-- What the payer authorized, less the amount. Storing the difference leaves every earlier row as it is.
ALTER TABLE transactions ADD COLUMN uncaptured BIGINT NOT NULL DEFAULT 0;

-- What tells a purchase's retry from a new purchase. Earlier rows are found by their fingerprint alone.
ALTER TABLE transactions ADD COLUMN loose_fingerprint {bytes};
ALTER TABLE transactions ADD COLUMN session TEXT NOT NULL DEFAULT '';
ALTER TABLE transactions ADD COLUMN keyed BIGINT NOT NULL DEFAULT 0;

ALTER TABLE transactions ADD COLUMN signed_authorization {bytes};
ALTER TABLE transactions ADD COLUMN reusable_until BIGINT NOT NULL DEFAULT 0;
ALTER TABLE transactions ADD COLUMN reuse_barred BIGINT NOT NULL DEFAULT 0;
ALTER TABLE transactions ADD COLUMN reused_from TEXT NOT NULL DEFAULT '';
ALTER TABLE transactions ADD COLUMN reused_by TEXT NOT NULL DEFAULT '';
ALTER TABLE transactions ADD COLUMN delivery_begun BIGINT NOT NULL DEFAULT 0;

CREATE INDEX transactions_unconfirmed ON transactions (id) WHERE delivery = 'unconfirmed';

-- One row: which journal this is, when an operator last accepted it as it stood, and why it must not be used, if so.
CREATE TABLE history (
    id          {id} PRIMARY KEY,
    accepted_at BIGINT NOT NULL,
    refusal     TEXT NOT NULL
) {clustered};

INSERT INTO history VALUES ('{random}', 0, '');

-- A counter for each machine that writes here. The machine remembers it, and so can tell an older copy.
CREATE TABLE witnesses (
    id     {id} PRIMARY KEY,
    writes BIGINT NOT NULL
) {clustered};

-- Names a payment at its provider. Earlier rows are named there by their id.
ALTER TABLE transactions ADD COLUMN payment_key TEXT NOT NULL DEFAULT '';
