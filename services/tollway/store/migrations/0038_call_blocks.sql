-- The block at `height`. A call is final only if that very block is.
ALTER TABLE channel_calls ADD block_hash text NOT NULL DEFAULT '';
