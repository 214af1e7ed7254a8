//! What the tests share. Start at [`Fixture`].
//!
//! Topics are decoded and the source is read without the product's code, so that one mistake
//! cannot show on both sides of an assertion.

mod avro;
mod fixture;
mod hash;
mod http;
mod kafka;
mod pipeline_file;
mod private_stack;
mod process;
mod rows;
mod source;
mod stack;
mod target;
mod waiting;

pub use fixture::{Access, BINARY, Fixture};
pub use hash::hmac;
pub use http::{free_port, get, serve, wait_for_count};
pub use kafka::{Event, Kafka, Record, spell};
pub use pipeline_file::PipelineFile;
pub use private_stack::PrivateStack;
pub use process::{Finished, Process, assert_holds};
pub use rows::{Cells, Query, line};
pub use source::{Source, SqlSession, quoted};
pub use stack::{Stack, variable};
pub use target::{Target, target_name};
pub use waiting::{DEADLINE, block_on, meanwhile, poll, wait_for, wait_until};
