//! The options that say where and how to connect. They have `redis-cli`'s names.

use std::path::PathBuf;
use std::time::Duration;

use crate::bytes::Bytes;

#[derive(clap::Args)]
#[command(next_help_heading = "Connecting")]
pub struct Options {
    /// redis://user:password@host:port/db, rediss:// for TLS, or unix:///path
    #[arg(short, global = true, conflicts_with_all = ["host", "socket"])]
    pub url: Option<String>,
    /// A server, a Sentinel or any node of a cluster [default: 127.0.0.1]
    #[arg(short, global = true)]
    pub host: Option<String>,
    /// [default: 6379]
    #[arg(short, global = true)]
    pub port: Option<u16>,
    /// A Unix socket, in place of host and port
    #[arg(short, global = true, conflicts_with = "tls")]
    pub socket: Option<PathBuf>,
    /// [default: 0; status, top, doctor, check, exporter and jobs cover every database]
    #[arg(short = 'n', global = true)]
    pub db: Option<u64>,
    /// How long a node may take to answer
    #[arg(short, global = true, value_name = "SECONDS", default_value = "5", value_parser = seconds)]
    pub timeout: Duration,
    /// An ACL user
    #[arg(long, global = true)]
    pub user: Option<Bytes>,
    /// Other users of this machine can see it, so prefer REDISCLI_AUTH
    #[arg(short = 'a', long = "pass", global = true, allow_hyphen_values = true)]
    pub password: Option<Bytes>,
    /// Read the password from the terminal
    #[arg(long, global = true)]
    pub askpass: bool,
    /// Which of a Sentinel's primaries [default: all]
    #[arg(long, global = true, value_name = "NAME")]
    pub master: Option<String>,
    /// The Sentinel's ACL user, if it differs
    #[arg(long, global = true, value_name = "USER")]
    pub sentinel_user: Option<Bytes>,
    /// The Sentinel's password, if it differs
    #[arg(
        long,
        global = true,
        value_name = "PASSWORD",
        env = "SAFESTREAM_SENTINEL_AUTH",
        hide_env_values = true
    )]
    pub sentinel_pass: Option<Bytes>,
    /// Connect with TLS
    #[arg(long, global = true)]
    pub tls: bool,
    /// Trust this authority, in place of the system's
    #[arg(long, global = true, value_name = "FILE")]
    pub cacert: Option<PathBuf>,
    /// Trust the authorities in this directory
    #[arg(long, global = true, value_name = "DIR")]
    pub cacertdir: Option<PathBuf>,
    /// The client's certificate
    #[arg(long, global = true, value_name = "FILE")]
    pub cert: Option<PathBuf>,
    /// Its private key, if that is in another file
    #[arg(long = "key", global = true, value_name = "FILE", requires = "cert")]
    pub private_key: Option<PathBuf>,
    /// Do not check the server's certificate
    #[arg(long, global = true)]
    pub insecure: bool,
    // These four change nothing here. They are accepted so that a command line for `redis-cli` can be pasted.
    #[arg(long, global = true, hide = true)]
    pub sni: Option<String>,
    #[arg(short = 'c', global = true, hide = true)]
    _cluster: bool,
    #[arg(short = '3', short_alias = '2', global = true, hide = true)]
    _protocol: bool,
    #[arg(long = "no-auth-warning", global = true, hide = true)]
    _no_auth_warning: bool,
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text
        .parse()
        .ok()
        .filter(|seconds| (0.001..=86_400.0).contains(seconds));
    seconds
        .map(Duration::from_secs_f64)
        .ok_or("expected a number of seconds from 0.001 to 86400")
}
