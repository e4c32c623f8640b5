//! A Redis module that makes Redis Streams safe to run as a queue.
