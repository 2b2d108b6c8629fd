"""From a log's files to shards of events, splits and requests."""
