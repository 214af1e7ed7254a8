//! Tailrace as its users meet it: the binary, between the servers that the environment names.

#[allow(dead_code, unused_imports)]
mod harness;
mod replication;
