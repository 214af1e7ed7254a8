//! Everything that is said to SQL Server. Only `connection` and `row` know the driver.

pub mod capture;
pub mod catalog;
pub mod changes;
pub mod clock;
mod connection;
pub mod keyset;
pub mod projection;
mod row;

pub use connection::{Server, Statement};
pub use row::Row;
