//! An operator's routine jobs: pausing, keeping loads to the night, getting past bad rows, and erasing.

mod bad_rows;
mod erasing;
mod pausing;
mod window;
