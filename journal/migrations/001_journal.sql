-- Times are Unix milliseconds, with 0 for none. Amounts are billionths of a unit.

-- Not clustered: rows this wide would leave room for only five in each inner page.
CREATE TABLE transactions (
    id               {id} PRIMARY KEY,
    site             TEXT NOT NULL,
    mode             TEXT NOT NULL,
    capability       TEXT NOT NULL,
    channel          TEXT NOT NULL,
    request_id       TEXT NOT NULL,
    fingerprint      {bytes},
    input_digest     {bytes},
    rail             TEXT NOT NULL,
    prepaid          BIGINT NOT NULL,
    payer            TEXT NOT NULL,
    funds            TEXT NOT NULL,
    currency         TEXT NOT NULL,
    network          TEXT NOT NULL,
    proof_key        {bytes},
    evidence         {bytes},
    payable_until    BIGINT NOT NULL,
    created_at       BIGINT NOT NULL,

    version          BIGINT NOT NULL DEFAULT 0,
    subject          TEXT NOT NULL DEFAULT '',
    payment          TEXT NOT NULL DEFAULT '',
    amount           BIGINT NOT NULL DEFAULT 0,
    reference        TEXT NOT NULL DEFAULT '',
    settled_at       BIGINT NOT NULL DEFAULT 0,
    refunding        BIGINT NOT NULL DEFAULT 0,
    refund_reference TEXT NOT NULL DEFAULT '',
    execution        TEXT NOT NULL DEFAULT '',
    runs             BIGINT NOT NULL DEFAULT 0,
    backend_key      TEXT NOT NULL DEFAULT '',
    backend_status   BIGINT NOT NULL DEFAULT 0,
    duration_ms      BIGINT NOT NULL DEFAULT 0,
    executed_at      BIGINT NOT NULL DEFAULT 0,
    result_digest    {bytes},
    delivery         TEXT NOT NULL DEFAULT '',
    delivered_at     BIGINT NOT NULL DEFAULT 0,
    owner            TEXT NOT NULL DEFAULT '',
    continued_by     TEXT NOT NULL DEFAULT '',
    check_at         BIGINT NOT NULL DEFAULT 0,
    updated_at       BIGINT NOT NULL DEFAULT 0,
    unfinished       BIGINT NOT NULL DEFAULT 0
);

-- Open, unresolved, owed or watched: the few rows that are ever scanned.
CREATE INDEX transactions_unfinished ON transactions (id, owner) WHERE unfinished = 1;
-- An ordinary sale is never in this one.
CREATE INDEX transactions_due ON transactions (check_at) WHERE check_at > 0;

CREATE TABLE events (
    transaction_id {id} NOT NULL,
    version        BIGINT NOT NULL,
    position       BIGINT NOT NULL,
    at             BIGINT NOT NULL,
    kind           TEXT NOT NULL,
    detail         TEXT NOT NULL,
    actor          TEXT NOT NULL,
    PRIMARY KEY (transaction_id, version, position)
) {clustered};

CREATE TABLE results (
    transaction_id {id} PRIMARY KEY,
    expires_at     BIGINT NOT NULL,
    status         BIGINT NOT NULL,
    header         {bytes},
    body           {bytes}
);

CREATE TABLE claims (
    key            {bytes} PRIMARY KEY,
    transaction_id {id} NOT NULL,
    ticket         {bytes},
    expires_at     BIGINT NOT NULL
) {clustered};

CREATE TABLE marks (
    key            {bytes} NOT NULL,
    transaction_id {id} NOT NULL,
    expires_at     BIGINT NOT NULL,
    PRIMARY KEY (key, transaction_id)
) {clustered};

CREATE TABLE documents (
    scope      {id} NOT NULL,
    kind       {id} NOT NULL,
    id         {id} NOT NULL,
    version    BIGINT NOT NULL,
    group_key  {id} NOT NULL,
    due_at     BIGINT NOT NULL,
    expires_at BIGINT NOT NULL,
    data       {bytes},
    PRIMARY KEY (scope, kind, id)
);

CREATE INDEX documents_grouped ON documents (scope, kind, group_key, expires_at) WHERE group_key <> '';
CREATE INDEX documents_due ON documents (scope, kind, due_at) WHERE due_at > 0;

CREATE TABLE balances (
    id       {id} PRIMARY KEY,
    site     TEXT NOT NULL,
    mode     TEXT NOT NULL,
    currency TEXT NOT NULL,
    amount   BIGINT NOT NULL CHECK (amount >= 0),
    granted  BIGINT NOT NULL,
    repaid   BIGINT NOT NULL,
    revoked  BIGINT NOT NULL
) {clustered};

CREATE TABLE repayments (
    id        {id} PRIMARY KEY,
    site      TEXT NOT NULL,
    mode      TEXT NOT NULL,
    balance   TEXT NOT NULL,
    amount    BIGINT NOT NULL,
    currency  TEXT NOT NULL,
    reference TEXT NOT NULL
) {clustered};

-- The nodes that serve from this journal.
CREATE TABLE nodes (
    id          {id} PRIMARY KEY,
    lease_until BIGINT NOT NULL
) {clustered};

-- The summary that reports read. It is derived from transactions, and is built
-- again by itself if all three of its tables are emptied.
CREATE TABLE summary_blocks (
    after_id   {id} PRIMARY KEY,
    last_id    {id} NOT NULL,
    version    BIGINT NOT NULL,
    size       BIGINT NOT NULL,
    built_at   BIGINT NOT NULL,
    recount_at BIGINT NOT NULL,
    terms      {bytes},
    share      {bytes}
);

CREATE INDEX summary_blocks_recount ON summary_blocks (recount_at);

CREATE TABLE summary_changes (
    transaction_id {id} NOT NULL,
    version        BIGINT NOT NULL,
    PRIMARY KEY (transaction_id, version)
) {clustered};

CREATE TABLE summary_totals (
    site       {id} NOT NULL,
    mode       {id} NOT NULL,
    span       {id} NOT NULL,
    dimension  {id} NOT NULL,
    starts_at  BIGINT NOT NULL,
    currency   {id} NOT NULL,
    name       {id} NOT NULL,
    kind       {id} NOT NULL,
    payments   BIGINT NOT NULL,
    units      BIGINT NOT NULL,
    billionths BIGINT NOT NULL,
    PRIMARY KEY (site, mode, span, dimension, starts_at, currency, name, kind)
) {clustered};
