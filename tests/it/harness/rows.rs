//! Results as text, spelt alike for both databases.

/// `None` is NULL.
pub type Cells = Vec<Option<String>>;

pub trait Query {
    /// The column names and the rows.
    fn try_query(&self, sql: &str) -> Result<(Vec<String>, Vec<Cells>), String>;

    #[track_caller]
    fn query(&self, sql: &str) -> (Vec<String>, Vec<Cells>) {
        match self.try_query(sql) {
            Ok(result) => result,
            Err(error) => panic!("{error}\nin: {sql:.2000}"),
        }
    }

    #[track_caller]
    fn execute(&self, sql: &str) {
        self.query(sql);
    }

    /// Each row as one line, such as `1|a|NULL`.
    #[track_caller]
    fn rows(&self, sql: &str) -> Vec<String> {
        self.query(sql).1.iter().map(line).collect()
    }

    /// The only row.
    #[track_caller]
    fn value(&self, sql: &str) -> String {
        let mut rows = self.rows(sql);
        assert_eq!(rows.len(), 1, "rows from: {sql}");
        rows.remove(0)
    }
}

pub fn line(cells: &Cells) -> String {
    cells.iter().map(|cell| cell.as_deref().unwrap_or("NULL")).collect::<Vec<_>>().join("|")
}

pub fn decimal(unscaled: i128, scale: usize) -> String {
    let digits = format!("{:01$}", unscaled.unsigned_abs(), scale + 1);
    let (whole, fraction) = digits.split_at(digits.len() - scale);
    let (sign, point) = (if unscaled < 0 { "-" } else { "" }, if scale > 0 { "." } else { "" });
    format!("{sign}{whole}{point}{fraction}")
}
