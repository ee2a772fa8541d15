//! `rscctl login`: trades a password for a token. The password is never an argument and never stored.

use std::io::{self, IsTerminal, Read};

use anyhow::{Context, Result, bail, ensure};
use serde_json::json;

use crate::connection::{Connection, Credentials};
use crate::limits::PASSWORD_BYTES;
use crate::terminal::{self, Format};
use crate::token_store::{Login, TokenStore};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The user
    #[arg(long, short, alias = "username", default_value = "admin", value_name = "NAME")]
    user: String,
    /// Read the password from standard input
    #[arg(long)]
    password_stdin: bool,
}

pub(crate) async fn run(args: Args, connection: &Connection, format: Format) -> Result<()> {
    let urls = connection.urls()?;
    let mut store = TokenStore::open()?;
    let password = match args.password_stdin {
        true => password_from_stdin()?,
        false => ask_password(&format!("Password for {}", args.user))?,
    };
    let credentials = Credentials::Password { username: args.user.clone(), password: password.clone() };
    let admin = match connection.session_with(credentials)?.builder().connect().await {
        Err(rsc::Error::Unauthorized(cause)) => bail!("cannot sign in as {:?}: {cause}", args.user),
        client => client?.admin(),
    };
    let login = admin.login(&args.user, &password).await?;
    let nodes = admin.cluster().await?.nodes;

    let known_as = urls.split(',').chain(nodes.iter().map(|node| node.url.as_str()));
    // Expiry is checked against this machine's clock, which may differ from the coordinator's.
    let ends =
        jiff::Timestamp::now().saturating_add(std::time::Duration::from_secs(login.expires_in_seconds))?;
    let path = store.save(Login::new(known_as, login.access_token, ends))?;
    let is_set = |name: &&str| std::env::var_os(name).is_some_and(|value| !value.is_empty());
    if let Some(name) = ["RSC_TOKEN", "RSC_PASSWORD"].into_iter().find(is_set) {
        terminal::note(format!(
            "warning: {name} is set, and is used in place of this login until you unset it"
        ));
    }
    let result = json!({ "user": args.user, "roles": login.roles, "expiresAt": login.expires_at });
    format.show(&result, || {
        format!(
            "Signed in as {} until {:.0}. The token is in {}.",
            args.user,
            login.expires_at,
            path.display()
        )
    })
}

pub(crate) fn ask_password(prompt: &str) -> Result<String> {
    ensure!(io::stdin().is_terminal(), "there is no terminal to ask for a password; use --password-stdin");
    rpassword::prompt_password(terminal::escape(&format!("{prompt}: "))).context("cannot read the password")
}

pub(crate) fn password_from_stdin() -> Result<String> {
    let text = io::read_to_string(crate::stdio::stdin().take(PASSWORD_BYTES + 1))
        .context("cannot read the password")?;
    ensure!(text.len() as u64 <= PASSWORD_BYTES, "the password is over {PASSWORD_BYTES} bytes");
    let password = text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']);
    ensure!(!password.is_empty(), "standard input held no password");
    Ok(password.to_owned())
}
