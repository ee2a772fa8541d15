CREATE TABLE IF NOT EXISTS totals (customer text PRIMARY KEY, cents bigint NOT NULL, sequence text NOT NULL);
