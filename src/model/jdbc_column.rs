//! A column as Microsoft's JDBC driver describes it, which is how Debezium knows it.

#[derive(Clone, Debug)]
pub struct JdbcColumn {
    pub name: String,
    /// A constant of `java.sql.Types`, or one of the driver's own.
    pub jdbc_type: i32,
    /// Such as `int identity`, or the name of an alias type.
    pub type_name: String,
    pub length: i32,
    pub scale: Option<i32>,
    pub position: i32,
    pub is_identity: bool,
    pub is_computed: bool,
    /// The definition of its default, such as `((0))`.
    pub default: Option<String>,
}
