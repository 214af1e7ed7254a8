//! The grammar of CREATE, ALTER, DROP, permissions, backup and restore.

use super::ast::*;
use super::parser::Parser;
use crate::error::{Result, fail, unsupported};

const PERMISSIONS: [&str; 15] = [
    "REFERENCES",
    "ALTER",
    "CREATE TABLE",
    "CREATE SCHEMA",
    "UNMASK",
    "SELECT",
    "INSERT",
    "UPDATE",
    "DELETE",
    "EXECUTE",
    "CONNECT",
    "VIEW DEFINITION",
    "VIEW DATABASE STATE",
    "VIEW DATABASE PERFORMANCE STATE",
    "VIEW CHANGE TRACKING",
];

impl Parser<'_> {
    pub fn administration(&mut self) -> Result<Option<Administration>> {
        let Some(phrase) = self.eat_any(&[
            "CREATE DATABASE",
            "DROP DATABASE",
            "ALTER DATABASE",
            "BACKUP DATABASE",
            "RESTORE DATABASE",
            "CREATE LOGIN",
            "ALTER LOGIN",
            "DROP LOGIN",
            "KILL",
            "RECONFIGURE",
        ]) else {
            return Ok(None);
        };
        Ok(Some(match phrase {
            "CREATE DATABASE" => {
                Administration::CreateDatabase(self.identifier()?, self.after("COLLATE", Self::identifier)?)
            }
            "DROP DATABASE" => {
                let if_exists = self.eat("IF EXISTS");
                Administration::DropDatabase(self.identifier()?, if_exists)
            }
            "ALTER DATABASE" => {
                let name = if self.eat("CURRENT") { None } else { Some(self.identifier()?) };
                Administration::AlterDatabase(name, self.database_option()?)
            }
            "BACKUP DATABASE" => {
                let database = self.identifier()?;
                self.expect("TO DISK =")?;
                let file = self.string()?;
                self.options_among(&["INIT", "FORMAT", "COPY_ONLY"])?;
                Administration::Backup { database, file }
            }
            "RESTORE DATABASE" => {
                let (database, file) = (self.identifier()?, self.after("FROM DISK =", Self::string)?);
                let options = self.options_among(&["REPLACE", "RECOVERY", "NORECOVERY", "KEEP_CDC"])?;
                let (keep_cdc, recover) = (options.contains(&"KEEP_CDC"), !options.contains(&"NORECOVERY"));
                match file {
                    _ if keep_cdc && !recover => {
                        fail!(3031, "Option 'norecovery' conflicts with option(s) 'keep_cdc'.")
                    }
                    Some(file) => Administration::Restore { database, file, keep_cdc, recover },
                    None if recover => Administration::Recover { database, keep_cdc },
                    None => return Err(unsupported("NORECOVERY without a backup")),
                }
            }
            "DROP LOGIN" => Administration::DropLogin(self.identifier()?),
            "RECONFIGURE" => Administration::Reconfigure,
            "KILL" => Administration::Kill(self.integer()?),
            _ => {
                let name = self.identifier()?;
                self.expect("WITH PASSWORD =")?;
                let password = self.string()?;
                while self.eat_any(&[", CHECK_POLICY =", ", CHECK_EXPIRATION ="]).is_some() {
                    self.switch()?;
                }
                Administration::SetLogin { name, password, create: phrase == "CREATE LOGIN" }
            }
        }))
    }

    fn options_among(&mut self, known: &[&'static str]) -> Result<Vec<&'static str>> {
        Ok(self.after("WITH", |parser| parser.list(|parser| parser.expect_any(known)))?.unwrap_or_default())
    }

    fn database_option(&mut self) -> Result<DatabaseOption> {
        if let Some(name) = self.after("MODIFY NAME =", Self::identifier)? {
            return Ok(DatabaseOption::Rename(name));
        }
        self.expect("SET")?;
        let option = match self.word()?.to_ascii_uppercase().as_str() {
            "SINGLE_USER" => DatabaseOption::Access { single_user: true, evict: self.sees("WITH ROLLBACK IMMEDIATE") },
            "OFFLINE" => DatabaseOption::Offline { evict: self.sees("WITH ROLLBACK IMMEDIATE") },
            "ONLINE" => DatabaseOption::Online,
            "MULTI_USER" => DatabaseOption::Access { single_user: false, evict: false },
            "COMPATIBILITY_LEVEL" => match self.expect("=").and_then(|()| self.integer())? {
                level @ (100 | 110 | 120 | 130 | 140 | 150 | 160) => DatabaseOption::CompatibilityLevel(level),
                _ => fail!(
                    15048,
                    "Valid values of the database compatibility level are 100, 110, 120, 130, 140, 150 or 160."
                ),
            },
            "READ_ONLY" => DatabaseOption::ReadOnly(true),
            "READ_WRITE" => DatabaseOption::ReadOnly(false),
            "ALLOW_SNAPSHOT_ISOLATION" => DatabaseOption::SnapshotIsolation(self.switch()?),
            "READ_COMMITTED_SNAPSHOT" => DatabaseOption::ReadCommittedSnapshot(self.switch()?),
            "RECOVERY" => self.expect_any(&["FULL", "SIMPLE"]).map(|_| DatabaseOption::Recovery)?,
            "CHANGE_TRACKING" => {
                let on = self.after("=", Self::switch)?;
                let options = match on.is_none() || self.sees("(") {
                    true => self.parenthesized(|parser| parser.list(Self::tracking_option))?,
                    false => Vec::new(),
                };
                DatabaseOption::ChangeTracking { on, options }
            }
            other => return Err(unsupported(format!("the database option {other}"))),
        };
        self.eat("WITH ROLLBACK IMMEDIATE");
        Ok(option)
    }

    fn tracking_option(&mut self) -> Result<TrackingOption> {
        if self.expect_any(&["AUTO_CLEANUP =", "CHANGE_RETENTION ="])? == "AUTO_CLEANUP =" {
            return self.switch().map(TrackingOption::AutoCleanup);
        }
        let period = self.integer()?;
        let units = match self.expect_any(&["MINUTES", "HOURS", "DAYS"])? {
            "MINUTES" => 1,
            "HOURS" => 2,
            _ => 3,
        };
        Ok(TrackingOption::Retention(period, units))
    }

    pub fn definition(&mut self) -> Result<Definition> {
        let start = self.at;
        let phrase = self.expect_any(&[
            "CREATE SCHEMA",
            "CREATE VIEW",
            "CREATE TYPE",
            "CREATE TABLE",
            "CREATE USER",
            "CREATE ROLE",
            "CREATE FUNCTION",
            "CREATE SECURITY POLICY",
            "DROP SECURITY POLICY",
            "CREATE PARTITION FUNCTION",
            "CREATE PARTITION SCHEME",
            "ALTER PARTITION FUNCTION",
            "ALTER PARTITION SCHEME",
            "DROP PARTITION FUNCTION",
            "DROP PARTITION SCHEME",
            "CREATE COLUMN MASTER KEY",
            "CREATE COLUMN ENCRYPTION KEY",
            "CREATE SYNONYM",
            "DROP SYNONYM",
            "CREATE TRIGGER",
            "DROP TRIGGER",
            "ENABLE TRIGGER",
            "DISABLE TRIGGER",
            "CREATE",
            "ALTER TABLE",
            "ALTER INDEX",
            "ALTER ROLE",
            "DROP TABLE",
            "DROP VIEW",
            "DROP SCHEMA",
            "DROP INDEX",
            "DROP USER",
            "DROP ROLE",
            "TRUNCATE TABLE",
            "GRANT",
            "DENY",
            "REVOKE",
        ])?;
        let if_exists = phrase.starts_with("DROP") && self.eat("IF EXISTS");
        Ok(match phrase {
            "CREATE SCHEMA" | "CREATE VIEW" | "CREATE FUNCTION" | "CREATE TRIGGER" if start > 0 => {
                fail!(111, "'{phrase}' must be the first statement in a query batch.")
            }
            "CREATE SCHEMA" => {
                let name = self.identifier()?;
                self.after("AUTHORIZATION", Self::identifier)?;
                Definition::CreateSchema(name)
            }
            "CREATE VIEW" => {
                let (name, columns) = (self.name()?, self.column_list()?);
                self.expect("AS")?;
                Definition::CreateView(name, columns, self.subquery()?.into(), self.text_since(start))
            }
            "CREATE TYPE" => {
                let name = self.name()?;
                self.expect("FROM")?;
                Definition::CreateType(name, self.type_name()?, self.eat_any(&["NULL", "NOT NULL"]) != Some("NOT NULL"))
            }
            "CREATE TABLE" => self.create_table()?,
            _ if phrase.contains(" PARTITION ") => self.partitioning(phrase)?,
            "CREATE SYNONYM" => {
                let name = self.name()?;
                self.expect("FOR")?;
                Definition::CreateSynonym(name, self.name()?)
            }
            "CREATE COLUMN MASTER KEY" | "CREATE COLUMN ENCRYPTION KEY" => {
                self.identifier()?;
                self.expect_any(&["WITH VALUES", "WITH"])?;
                self.skip_options().map(|()| Definition::CreateColumnKey)?
            }
            "CREATE USER" => {
                let name = self.identifier()?;
                let login = if self.eat_any(&["FOR LOGIN", "FROM LOGIN"]).is_some() {
                    self.identifier()?
                } else {
                    name.clone()
                };
                Definition::CreatePrincipal { name, login: Some(login) }
            }
            "CREATE ROLE" => Definition::CreatePrincipal { name: self.identifier()?, login: None },
            "CREATE FUNCTION" => self.create_function()?,
            "CREATE SECURITY POLICY" => self.create_policy()?,
            "DROP SECURITY POLICY" => Definition::DropPolicy(self.name()?),
            "CREATE TRIGGER" => self.create_trigger()?,
            "DROP TRIGGER" => Definition::DropTrigger(self.name()?, if_exists),
            // These are no reserved words, so they could be taken for part of the statement before.
            "ENABLE TRIGGER" | "DISABLE TRIGGER" if start > 0 && !self.follows_boundary(start) => {
                fail!(102, "Incorrect syntax near '{phrase}'.")
            }
            "ENABLE TRIGGER" | "DISABLE TRIGGER" => {
                let alteration = self.enable_triggers(phrase == "ENABLE TRIGGER")?;
                self.expect("ON")?;
                Definition::AlterTable(self.name()?, alteration, self.text_since(start))
            }
            "CREATE" => self.create_index()?,
            "ALTER TABLE" => Definition::AlterTable(self.name()?, self.alteration()?, self.text_since(start)),
            "ALTER INDEX" => self.alter_index()?,
            "DROP INDEX" => {
                let index = self.identifier()?;
                self.expect("ON")?;
                Definition::DropIndex(self.name()?, index, if_exists)
            }
            "ALTER ROLE" => Definition::Membership {
                role: self.identifier()?,
                add: self.expect_any(&["ADD MEMBER", "DROP MEMBER"])? == "ADD MEMBER",
                member: self.identifier()?,
            },
            "DROP TABLE" | "DROP VIEW" | "DROP SYNONYM" => Definition::DropTables(self.list(Self::name)?, if_exists),
            "DROP SCHEMA" => Definition::DropSchema(self.identifier()?, if_exists),
            "DROP USER" | "DROP ROLE" => Definition::DropPrincipal(self.identifier()?, if_exists),
            "TRUNCATE TABLE" => self.truncate()?,
            _ => self.permit((phrase != "REVOKE").then_some(phrase == "GRANT"))?,
        })
    }

    fn create_function(&mut self) -> Result<Definition> {
        let (name, parameters) = (self.name()?, self.parenthesized(|parser| parser.list(Self::declaration))?);
        if !self.eat("RETURNS TABLE") {
            return Err(unsupported("functions that are not inline"));
        }
        self.eat("WITH SCHEMABINDING");
        self.eat("AS");
        self.expect("RETURN")?;
        let query = if self.sees("(") { self.parenthesized(Self::subquery)? } else { self.subquery()? };
        Ok(Definition::CreateFunction(name, parameters.into_iter().map(|it| it.name).collect(), query.into()))
    }

    fn create_policy(&mut self) -> Result<Definition> {
        let name = self.name()?;
        self.expect("ADD FILTER PREDICATE")?;
        let (function, columns) = (self.name()?, self.column_list()?);
        self.expect("ON")?;
        let table = self.name()?;
        let enabled =
            self.after("WITH ( STATE =", |parser| parser.switch().and_then(|on| parser.expect(")").map(|()| on)))?;
        Ok(Definition::CreatePolicy { name, function, columns, table, enabled: enabled.unwrap_or(true) })
    }

    fn permit(&mut self, allow: Option<bool>) -> Result<Definition> {
        let permissions = self.list(|parser| parser.expect_any(&PERMISSIONS).map(String::from))?;
        let columns = self.column_list()?;
        let target = match self.eat_any(&["ON SCHEMA ::", "ON OBJECT ::", "ON"]) {
            Some("ON SCHEMA ::") => GrantTarget::Schema(self.identifier()?),
            Some(_) => GrantTarget::Object(self.name()?, [columns, self.column_list()?].concat()),
            None => GrantTarget::Database,
        };
        self.expect_any(&["TO", "FROM"])?;
        Ok(Definition::Permit { allow, permissions, target, principal: self.word()? })
    }
}
