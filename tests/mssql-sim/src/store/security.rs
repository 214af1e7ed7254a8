//! A database's users, roles and permissions.

use super::table::{KeyColumn, Nature, Table};
use crate::error::{Result, fail};
use crate::sql::ast::Query;
use std::{collections::HashMap, sync::Arc};

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Securable {
    Database,
    Schema(String),
    Object(i32),
    Column(i32, usize),
}

#[derive(Clone)]
pub struct Principal {
    pub name: String,
    /// None for a role.
    pub login: Option<String>,
    pub roles: Vec<String>,
}

#[derive(Clone)]
struct Grant {
    principal: String,
    permission: String,
    allow: bool,
}

/// An inline function. A row passes if it returns anything.
#[derive(Clone)]
pub struct Predicate {
    pub parameters: Vec<String>,
    pub query: Arc<Query>,
}

/// A security policy with one filter predicate.
#[derive(Clone)]
pub struct Policy {
    pub id: i32,
    pub name: String,
    pub table: i32,
    pub predicate: Predicate,
    pub arguments: Vec<KeyColumn>,
    pub enabled: bool,
}

#[derive(Clone)]
pub struct Security {
    /// By folded schema and name.
    pub predicates: HashMap<[String; 2], Predicate>,
    pub policies: Vec<Policy>,
    pub principals: Vec<Principal>,
    grants: HashMap<Securable, Vec<Grant>>,
}

/// A user, then every role that it is in.
#[derive(Clone)]
pub struct Identity(Vec<String>);

impl Identity {
    pub fn owner() -> Self {
        Self(["dbo", "public", "db_owner"].map(String::from).into())
    }

    pub fn guest() -> Self {
        Self(["guest", "public"].map(String::from).into())
    }

    pub fn user(&self) -> &str {
        &self.0[0]
    }

    pub fn is_in(&self, role: &str) -> bool {
        self.0.iter().any(|name| name.eq_ignore_ascii_case(role))
    }

    pub fn is_owner(&self) -> bool {
        self.is_in("db_owner")
    }
}

impl Default for Security {
    fn default() -> Self {
        let role = |name: &str| Principal { name: name.into(), login: None, roles: Vec::new() };
        Self {
            principals: ["public", "db_owner", "db_datareader", "db_datawriter", "db_ddladmin"].map(role).into(),
            grants: HashMap::new(),
            predicates: HashMap::new(),
            policies: Vec::new(),
        }
    }
}

impl Security {
    pub fn position(&self, name: &str) -> Result<usize> {
        match self.principals.iter().position(|principal| principal.name.eq_ignore_ascii_case(name)) {
            Some(at) => Ok(at),
            None => fail!(
                15151,
                "Cannot find the principal '{name}', because it does not exist or you do not have permission."
            ),
        }
    }

    pub fn add(&mut self, name: &str, login: Option<String>) -> Result<()> {
        if self.position(name).is_ok() {
            fail!(15023, "User, group, or role '{name}' already exists in the current database.");
        }
        let may_connect = login.is_some().then_some(true);
        self.principals.push(Principal { name: name.into(), login, roles: Vec::new() });
        self.permit(Securable::Database, name, "CONNECT", may_connect)
    }

    pub fn remove(&mut self, name: &str) -> Result<()> {
        let name = self.principals.remove(self.position(name)?).name;
        self.principals.iter_mut().for_each(|member| member.roles.retain(|role| *role != name));
        self.grants.values_mut().for_each(|grants| grants.retain(|grant| grant.principal != name));
        Ok(())
    }

    pub fn set_membership(&mut self, role: &str, member: &str, add: bool) -> Result<()> {
        let (role, member) = (self.principals[self.position(role)?].name.clone(), self.position(member)?);
        self.principals[member].roles.retain(|other| *other != role);
        self.principals[member].roles.extend(add.then_some(role));
        Ok(())
    }

    pub fn permit(&mut self, on: Securable, principal: &str, permission: &str, allow: Option<bool>) -> Result<()> {
        let principal = self.principals[self.position(principal)?].name.clone();
        for (other, grants) in &mut self.grants {
            // A statement about a table replaces what was said about its columns.
            if *other == on || matches!(other, Securable::Column(table, _) if on == Securable::Object(*table)) {
                grants.retain(|grant| grant.principal != principal || grant.permission != permission);
            }
        }
        self.grants.entry(on).or_default().extend(allow.map(|allow| Grant {
            principal,
            permission: permission.into(),
            allow,
        }));
        Ok(())
    }

    pub fn identity(&self, login: &str) -> Option<Identity> {
        let user = self
            .principals
            .iter()
            .find(|user| user.login.as_ref().is_some_and(|other| other.eq_ignore_ascii_case(login)))?;
        let (mut identity, mut next) = (Identity(vec![user.name.clone(), "public".into()]), 0);
        while let Some(name) = identity.0.get(next) {
            let roles = &self.principals[self.position(name).ok()?].roles;
            let new: Vec<_> = roles.iter().filter(|role| !identity.is_in(role)).cloned().collect();
            identity.0.extend(new);
            next += 1;
        }
        Some(identity)
    }

    /// On the database, on a table, or on one of its columns. DENY at any level wins.
    pub fn allows(&self, who: &Identity, permission: &str, table: Option<&Table>, column: Option<usize>) -> bool {
        let mut levels = Vec::new();
        if let Some(table) = table {
            levels.extend([Securable::Schema(table.schema.clone()), Securable::Object(table.id)]);
            levels.extend(column.map(|column| Securable::Column(table.id, column)));
        }
        self.allows_at(who, permission, table, levels)
    }

    pub fn allows_in(&self, who: &Identity, permission: &str, schema: &str) -> bool {
        self.allows_at(who, permission, None, vec![Securable::Schema(schema.into())])
    }

    fn allows_at(&self, who: &Identity, permission: &str, table: Option<&Table>, mut levels: Vec<Securable>) -> bool {
        let mut allowed = who.is_owner()
            || match permission {
                // CDC grants its functions to everybody.
                "SELECT" if table.is_some_and(|table| matches!(table.nature, Nature::Function)) => true,
                "SELECT" => who.is_in("db_datareader"),
                "INSERT" | "UPDATE" | "DELETE" => who.is_in("db_datawriter"),
                "CREATE TABLE" | "CREATE SCHEMA" | "ALTER ANY SCHEMA" => who.is_in("db_ddladmin"),
                "ALTER" if !levels.is_empty() => who.is_in("db_ddladmin"),
                "VIEW DATABASE PERFORMANCE STATE" => self.allows(who, "VIEW DATABASE STATE", None, None),
                _ => permission == "CONNECT" && who.user() == "guest",
            };
        levels.push(Securable::Database);
        for grant in levels.iter().filter_map(|level| self.grants.get(level)).flatten() {
            if grant.permission == permission && who.is_in(&grant.principal) && who.user() != "dbo" {
                if !grant.allow {
                    return false;
                }
                allowed = true;
            }
        }
        allowed
    }

    pub fn can_select_any(&self, who: &Identity, table: &Table) -> bool {
        table.columns.iter().any(|column| self.allows(who, "SELECT", Some(table), Some(column.id)))
    }

    /// An object is in the catalog views only for those who have some permission on it.
    pub fn shows(&self, who: &Identity, table: &Table) -> bool {
        who.is_owner()
            || self.can_select_any(who, table)
            || ["INSERT", "UPDATE", "DELETE", "VIEW DEFINITION"]
                .iter()
                .any(|permission| self.allows(who, permission, Some(table), None))
    }
}
