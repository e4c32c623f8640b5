//! Opens connections as the options say.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fmt, fs};

use anyhow::{Context, Result, anyhow, bail};
use redis::{
    Client, ClientTlsConfig, Connection, ConnectionAddr, IntoConnectionInfo, RedisConnectionInfo,
    RedisResult, TlsCertificates,
};
use serde::{Serialize, Serializer};

use super::Options;
use crate::bytes::Bytes;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Address {
    Tcp(String, u16),
    Socket(PathBuf),
}

impl fmt::Display for Address {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Tcp(host, port) if host.contains(':') => write!(out, "[{host}]:{port}"),
            Self::Tcp(host, port) => write!(out, "{host}:{port}"),
            Self::Socket(path) => path.display().fmt(out),
        }
    }
}

impl Serialize for Address {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

#[derive(Clone, Default)]
pub struct Login {
    pub user: Option<Bytes>,
    pub password: Option<Bytes>,
}

impl Login {
    pub fn is_given(&self) -> bool {
        self.user.is_some() || self.password.is_some()
    }
}

#[derive(Clone)]
struct Tls {
    certificates: TlsCertificates,
    is_unchecked: bool,
}

#[derive(Clone)]
pub struct Dialer {
    /// The address that the user gave.
    pub first: Address,
    /// `None` if the user chose no database.
    pub db: Option<u64>,
    pub master: Option<String>,
    pub timeout: Duration,
    pub(super) login: Login,
    pub(super) sentinel_login: Login,
    tls: Option<Tls>,
}

/// What `-u` says, or the defaults without it.
struct Url {
    address: Address,
    is_tls: bool,
    is_unchecked: bool,
    db: Option<u64>,
    login: Login,
}

impl Url {
    fn parse(text: Option<&str>) -> Result<Self> {
        let text = text.unwrap_or("redis://127.0.0.1");
        // The text may hold a password, so no error repeats it.
        let info = text.into_connection_info().map_err(|error| {
            anyhow!(
                "-u takes redis://user:password@host:port/db, rediss:// or unix:///path: {error}"
            )
        })?;
        let (address, is_tls, is_unchecked) = match info.addr().clone() {
            ConnectionAddr::Tcp(host, port) => (Address::Tcp(host, port), false, false),
            ConnectionAddr::TcpTls {
                host,
                port,
                insecure,
                ..
            } => (Address::Tcp(host, port), true, insecure),
            ConnectionAddr::Unix(path) => (Address::Socket(path), false, false),
            _ => bail!("-u has a kind of address that is not supported"),
        };
        let settings = info.redis_settings();
        let db = u64::try_from(settings.db()).context("-u has a negative database")?;
        let bytes = |text: &str| Bytes(text.into());
        Ok(Self {
            address,
            is_tls,
            is_unchecked,
            db: Some(db).filter(|&db| db > 0 || text.ends_with("/0") || text.ends_with("db=0")),
            login: Login {
                user: settings.username().map(bytes),
                password: settings.password().map(bytes),
            },
        })
    }
}

fn login(options: &Options, of_url: Login) -> Result<Login> {
    let typed = options
        .askpass
        .then(|| rpassword::prompt_password("Password: "));
    let password = (typed
        .transpose()
        .context("cannot read the password")?
        .map(Bytes::from))
    .or(options.password.clone())
    .or(of_url.password)
    .or(env::var_os("REDISCLI_AUTH")
        .filter(|value| !value.is_empty())
        .map(|value| Bytes(value.into_encoded_bytes())));
    Ok(match (options.user.clone(), of_url.user, password) {
        // As for `redis-cli`, `redis://secret@host` gives a password.
        (user, only_word @ Some(_), None) => Login {
            user,
            password: only_word,
        },
        (user, of_url, password) => Login {
            user: user.or(of_url),
            password,
        },
    })
}

fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

fn certificates(options: &Options) -> Result<TlsCertificates> {
    let mut authorities: Vec<_> = options.cacert.iter().cloned().collect();
    if let Some(dir) = &options.cacertdir {
        let entries =
            fs::read_dir(dir).with_context(|| format!("cannot read {}", dir.display()))?;
        authorities.extend(
            entries
                .flatten()
                .map(|entry| entry.path())
                .filter(|path| path.is_file()),
        );
    }
    let authorities = authorities
        .iter()
        .map(|path| read(path))
        .collect::<Result<Vec<_>>>()?;
    let client = |cert: &PathBuf| -> Result<_> {
        Ok(ClientTlsConfig {
            client_cert: read(cert)?,
            client_key: read(options.private_key.as_ref().unwrap_or(cert))?,
        })
    };
    Ok(TlsCertificates {
        client_tls: options.cert.as_ref().map(client).transpose()?,
        root_cert: (options.cacert.is_some() || options.cacertdir.is_some())
            .then(|| authorities.join(&b'\n')),
    })
}

impl Dialer {
    pub fn new(options: &Options) -> Result<Self> {
        let url = Url::parse(options.url.as_deref())?;
        let first = match (&options.socket, url.address) {
            (Some(path), _) => Address::Socket(path.clone()),
            (None, Address::Tcp(host, port)) => Address::Tcp(
                options.host.clone().unwrap_or(host),
                options.port.unwrap_or(port),
            ),
            (None, socket) => socket,
        };
        if (options.sni.as_ref())
            .is_some_and(|name| !matches!(&first, Address::Tcp(host, _) if host == name))
        {
            bail!(
                "--sni cannot differ from the host, whose name is always sent; give that name to -h"
            );
        }
        let is_tls = options.tls || url.is_tls;
        if !is_tls
            && [&options.cacert, &options.cacertdir, &options.cert]
                .iter()
                .any(|path| path.is_some())
        {
            bail!("certificates need --tls or a rediss:// URL");
        }
        let tls = Tls {
            certificates: certificates(options)?,
            is_unchecked: options.insecure || url.is_unchecked,
        };
        Ok(Self {
            first,
            db: options.db.or(url.db),
            master: options.master.clone(),
            timeout: options.timeout,
            login: login(options, url.login)?,
            sentinel_login: Login {
                user: options.sentinel_user.clone(),
                password: options.sentinel_pass.clone(),
            },
            tls: is_tls.then_some(tls),
        })
    }

    pub fn has_user(&self) -> bool {
        self.login.user.is_some()
    }

    pub(super) fn uses_tls(&self) -> bool {
        self.tls.is_some()
    }

    pub(super) fn dial(&self, address: &Address) -> RedisResult<Connection> {
        let info = |address: ConnectionAddr| {
            let silent = RedisConnectionInfo::default().set_skip_set_lib_name();
            address
                .into_connection_info()
                .map(|info| info.set_redis_settings(silent))
        };
        let client = match (address.clone(), &self.tls) {
            (Address::Socket(path), _) => Client::open(info(ConnectionAddr::Unix(path))?)?,
            (Address::Tcp(host, port), None) => {
                Client::open(info(ConnectionAddr::Tcp(host, port))?)?
            }
            (Address::Tcp(host, port), Some(tls)) => {
                let is_typed = matches!(&self.first, Address::Tcp(typed, _) if *typed == host);
                let plain = ConnectionAddr::TcpTls {
                    host,
                    port,
                    insecure: tls.is_unchecked,
                    tls_params: None,
                };
                let client = Client::build_with_tls(info(plain)?, tls.certificates.clone())?;
                // Clusters and Sentinels announce addresses that certificates seldom name. Those came over a
                // checked connection, so for them a certificate from the user's own authority is enough.
                let mut address = client.get_connection_info().addr().clone();
                address.set_danger_accept_invalid_hostnames(
                    !is_typed && tls.certificates.root_cert.is_some(),
                );
                Client::open(info(address)?)?
            }
        };
        let connection = client.get_connection_with_timeout(self.timeout)?;
        connection.set_read_timeout(Some(self.timeout))?;
        connection.set_write_timeout(Some(self.timeout))?;
        Ok(connection)
    }
}
