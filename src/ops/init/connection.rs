//! Builds the keys of `[source]` from the command's flags and from an ADO.NET or JDBC connection string.

use std::{collections::HashMap, path::PathBuf};

use connection_string::{AdoNetString, JdbcString};
use toml::Value;

use super::toml_keys;
use crate::{
    config::Source,
    model::{Error, Result},
};

/// The connection flags of `init`. A flag overrides the same setting in the connection string.
pub struct Connection {
    pub string: Option<String>,
    /// JDBC's properties, by lower-case name. Those of `string` override them.
    pub properties: HashMap<String, String>,
    /// A host, or `host,port`, `host:port` or `host\instance`.
    pub host: Option<String>,
    pub port: Option<u16>,
    pub databases: Vec<String>,
    pub user: Option<String>,
    pub tenant_id: Option<String>,
    pub ca_file: Option<PathBuf>,
    pub hostname_in_certificate: Option<String>,
    pub trust_server_certificate: bool,
}

pub(super) struct Login {
    /// The keys to write to the file. The secret is not among them.
    pub keys: Vec<(&'static str, Value)>,
    /// The secret's key, and the environment variable from which the file will take it. `None` for a Kerberos login
    /// by ticket.
    pub secret: Option<(&'static str, &'static str)>,
    /// The same settings with the secret, to connect with now.
    pub source: Source,
}

/// A connection string's properties, by lower-case name without spaces. That gives most ADO.NET and JDBC names the
/// same form.
#[derive(Default)]
struct Properties(HashMap<String, String>);

impl Properties {
    fn parse(text: &str) -> Result<Self> {
        let text = text.trim();
        let pairs = match text.starts_with("jdbc:") {
            true => text.parse().map(|jdbc: JdbcString| {
                let address = [
                    ("servername", jdbc.server_name().map(str::to_owned)),
                    ("instancename", jdbc.instance_name().map(str::to_owned)),
                    ("portnumber", jdbc.port().map(|port| port.to_string())),
                ];
                let address = address.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?)));
                address.chain(jdbc.properties().clone()).collect()
            }),
            false => text.parse().map(|ado: AdoNetString| HashMap::clone(&ado)),
        };
        // The parser's own message could quote the password.
        let pairs: HashMap<String, String> = pairs.map_err(|_| {
            Error::usage(
                "cannot read the connection string. It looks like `Server=host,1433;Database=shop;User ID=tailrace` or \
                 `jdbc:sqlserver://host:1433;databaseName=shop;user=tailrace`. Leave out a password that holds quotes, `=` or \
                 letters outside ASCII, and set MSSQL_PASSWORD",
            )
        })?;
        Ok(Self(pairs.into_iter().map(|(key, value)| (key.replace(' ', ""), value)).collect()))
    }

    fn get(&self, names: &[&str]) -> Option<String> {
        names.iter().find_map(|name| self.0.get(*name).filter(|value| !value.is_empty())).cloned()
    }

    fn is(&self, name: &str, values: &[&str]) -> bool {
        self.0
            .get(name)
            .is_some_and(|found| values.iter().any(|value| found.replace(' ', "").eq_ignore_ascii_case(value)))
    }
}

/// Splits `tcp:host\instance,port` into host, instance and port.
fn split_address(address: &str) -> (&str, Option<&str>, Option<&str>) {
    let address = address.strip_prefix("tcp:").unwrap_or(address);
    // An IPv6 address has several colons.
    let separator = if address.matches(':').count() == 1 { ':' } else { ',' };
    let (rest, port) = address.split_once(separator).map_or((address, None), |(rest, port)| (rest, Some(port.trim())));
    let (host, instance) = rest.split_once('\\').map_or((rest, None), |(host, instance)| (host, Some(instance.trim())));
    let host = host.trim().trim_matches(['[', ']']);
    (if [".", "(local)"].contains(&host) { "localhost" } else { host }, instance, port)
}

impl Connection {
    pub(super) fn resolve(self) -> Result<Login> {
        let mut given = Properties(self.properties);
        given.0.extend(self.string.as_deref().map(Properties::parse).transpose()?.unwrap_or_default().0);
        let missing = |what: &str| Error::usage(format!("give --{what}, or a --connection-string that names it"));
        let address =
            self.host.or(given.get(&["server", "datasource", "address", "addr", "networkaddress", "servername"]));
        let address = address.ok_or_else(|| missing("host"))?;
        let (host, instance, port) = split_address(&address);
        let port = port.map(str::to_owned).or(given.get(&["portnumber", "port"])).map(|port| port.parse::<u16>());
        let port = self.port.or(port.transpose().map_err(|_| Error::usage("the port must be a number up to 65535"))?);
        let in_string =
            || given.get(&["database", "initialcatalog", "databasename"]).ok_or_else(|| missing("database"));
        let database: (&str, Value) = match &self.databases[..] {
            [] => ("database", in_string()?.into()),
            [one] if !one.contains(['*', '?']) => ("database", one.as_str().into()),
            many => ("databases", many.to_vec().into()),
        };

        let is_principal = given.is("authentication", &["ActiveDirectoryServicePrincipal"]);
        if is_principal && self.tenant_id.is_none() {
            return Err(Error::usage("a service principal needs --tenant-id too"));
        }
        let token = given.get(&["accesstoken"]);
        if given.get(&["authentication"]).is_some()
            && !is_principal
            && !given.is("authentication", &["SqlPassword", "NotSpecified"])
        {
            return Err(Error::usage(
                "of Entra ID's ways to log in, only a service principal or an access token can run unattended here",
            ));
        }
        let user = self.user.or(given.get(&["userid", "uid", "user", "username"]));
        let is_integrated =
            ["integratedsecurity", "trusted_connection"].iter().any(|name| given.is(name, &["true", "yes", "sspi"]));
        let is_kerberos = given.is("authenticationscheme", &["JavaKerberos"]) || is_integrated && user.is_none();
        let user = user.map(|user| match (given.get(&["domain"]), given.get(&["realm"])) {
            (Some(domain), _) if !is_kerberos => format!("{domain}\\{user}"),
            (_, Some(realm)) if is_kerberos && !user.contains('@') => format!("{user}@{realm}"),
            _ => user,
        });
        let (secret, given_secret) = match (&user, token) {
            (None, None) if is_kerberos => (None, None),
            (None, None) => return Err(Error::usage(r"give --user: a SQL login, or DOMAIN\name for a Windows login")),
            (None, token) => (Some(("token", "MSSQL_TOKEN")), token),
            (Some(_), _) => (Some(("password", "MSSQL_PASSWORD")), given.get(&["password", "pwd"])),
        };

        let ca_file = self.ca_file.or(given.get(&["servercertificate"]).map(PathBuf::from));
        if ca_file.is_none() && given.get(&["truststore"]).is_some() {
            return Err(Error::usage(
                "Java's trustStore cannot be read here. Export its issuer with `keytool -exportcert`, and give --ca-file",
            ));
        }
        // A relative path in a pipeline file is resolved against the file's directory, which may not be the current
        // one.
        let ca_file = ca_file
            .map(std::path::absolute)
            .transpose()
            .map_err(|cause| Error::usage(format!("--ca-file: {cause}")))?;
        let trusts = self.trust_server_certificate || given.is("trustservercertificate", &["true", "yes"]);
        let keys = [
            ("host", Some(host.into())),
            ("port", port.map(|port| i64::from(port).into())),
            ("instance", instance.map(str::to_owned).or(given.get(&["instancename"])).map(Value::from)),
            (database.0, Some(database.1)),
            ("encrypt", given.is("encrypt", &["strict"]).then(|| "strict".into())),
            ("ca_file", ca_file.map(|path| path.display().to_string().into())),
            (
                "hostname_in_certificate",
                self.hostname_in_certificate.or(given.get(&["hostnameincertificate"])).map(Value::from),
            ),
            ("trust_server_certificate", trusts.then(|| true.into())),
            ("read_only", given.is("applicationintent", &["ReadOnly"]).then(|| true.into())),
            ("tenant_id", self.tenant_id.map(Value::from)),
            ("kerberos", is_kerberos.then(|| true.into())),
            ("server_spn", given.get(&["serverspn"]).filter(|_| is_kerberos).map(Value::from)),
            ("user", user.map(Value::from)),
        ];
        let keys: Vec<(&str, Value)> = keys.into_iter().filter_map(|(key, value)| Some((key, value?))).collect();
        let mut section = toml_keys::table(&keys);
        if let Some((key, variable)) = secret {
            let value = given_secret.or(std::env::var(variable).ok());
            let unset = || Error::usage(format!("set the environment variable {variable} to the {key}"));
            section.insert(key.to_owned(), value.ok_or_else(unset)?.into());
        }
        let source = section.try_into().map_err(|error: toml::de::Error| Error::usage(error.message()))?;
        Ok(Login { keys, secret, source })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn resolve(string: &str) -> Result<String> {
        let connection = Connection {
            string: Some(string.to_owned()),
            properties: HashMap::new(),
            host: None,
            port: None,
            databases: Vec::new(),
            user: None,
            tenant_id: None,
            ca_file: None,
            hostname_in_certificate: None,
            trust_server_certificate: false,
        };
        connection.resolve().map(|login| toml_keys::lines(&login.keys).trim_end().replace('\n', "; "))
    }

    #[test]
    fn both_dialects_fill_the_same_keys() {
        let cases = [
            (
                "Server=tcp:a.database.windows.net,1433;Initial Catalog=my shop;Persist Security Info=False;User ID=me;Password={p;w};Encrypt=Strict;",
                "jdbc:sqlserver://a.database.windows.net:1433;database=my shop;user=me;password={p;w};encrypt=strict;loginTimeout=30;",
                r#"host = "a.database.windows.net"; port = 1433; database = "my shop"; encrypt = "strict"; user = "me""#,
            ),
            (
                r"Data Source=.\SALES;Database=d;UID=CORP\me;PWD=p;Application Intent=ReadOnly;Trust Server Certificate=yes",
                r"jdbc:sqlserver://localhost\SALES;databaseName=d;user=me;domain=CORP;password=p;applicationIntent=ReadOnly;trustServerCertificate=true",
                r#"host = "localhost"; instance = "SALES"; database = "d"; trust_server_certificate = true; read_only = true; user = 'CORP\me'"#,
            ),
            (
                "Server=::1,14330;Database=d;User=me;Password=p;HostNameInCertificate=db",
                "jdbc:sqlserver://[::1]:14330;databaseName=d;user=me;password=p;hostNameInCertificate=db",
                r#"host = "::1"; port = 14330; database = "d"; hostname_in_certificate = "db"; user = "me""#,
            ),
            (
                "Server=db;Database=d;Integrated Security=SSPI;Server SPN=MSSQLSvc/node:1433",
                "jdbc:sqlserver://db;databaseName=d;integratedSecurity=true;authenticationScheme=JavaKerberos;serverSpn={MSSQLSvc/node:1433}",
                r#"host = "db"; database = "d"; kerberos = true; server_spn = "MSSQLSvc/node:1433""#,
            ),
        ];
        for (ado, jdbc, keys) in cases {
            assert_eq!(resolve(ado).as_deref(), Ok(keys));
            assert_eq!(resolve(jdbc).as_deref(), Ok(keys));
        }
    }

    #[test]
    fn a_login_that_cannot_work_says_what_would() {
        let refusal = |more| resolve(&format!("Server=h;Database=d;{more}")).unwrap_err().message;
        assert!(refusal("").contains(r"DOMAIN\name"));
        assert!(refusal("Authentication=Active Directory Interactive;UID=me").contains("service principal"));
        assert!(refusal("Authentication=Active Directory Service Principal;UID=id;PWD=s").contains("--tenant-id"));
        assert!(refusal("UID=me;PWD=p;trustStore=ours.jks").contains("--ca-file"));
        assert!(!refusal("UID=me;PWD='hunter2").contains("hunter2"));
    }
}
