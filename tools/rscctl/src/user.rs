//! `rscctl user`: users, their roles and their passwords. A password is never an argument.

use anyhow::{Result, bail, ensure};

use crate::connection::{self, Connection};
use crate::login::{ask_password, password_from_stdin};
use crate::terminal::{self, Format};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Add a user
    Add {
        name: String,
        #[command(flatten)]
        roles: RoleList,
        /// Read the password from standard input
        #[arg(long)]
        password_stdin: bool,
    },
    /// List the users and their roles
    List,
    /// Set a user's password, or change your own, which ends the user's tokens
    Passwd {
        /// The user, if you have ADMIN [default: yourself]
        name: Option<String>,
        /// Read the password from standard input; without a name, the current one and the new one on two lines
        #[arg(long)]
        password_stdin: bool,
    },
    /// Replace a user's roles
    Roles {
        name: String,
        #[command(flatten)]
        roles: RoleList,
    },
    /// Remove a user, which ends their tokens
    Remove { name: String },
}

#[derive(clap::Args)]
pub(crate) struct RoleList {
    /// READ, WRITE, MEMBER or ADMIN; MEMBER:orders holds on one stream, and 'MEMBER:pay-*' on a prefix. Repeat it for more
    #[arg(long, required = true, value_delimiter = ',')]
    role: Vec<String>,
}

fn new_password(from_stdin: bool) -> Result<String> {
    let password = if from_stdin { password_from_stdin()? } else { ask_password("New password")? };
    ensure!(from_stdin || password == ask_password("New password, again")?, "the two passwords differ");
    ensure!(!password.contains('\n'), "standard input must hold only the password, on one line");
    Ok(password)
}

fn current_and_new_password(from_stdin: bool) -> Result<(String, String)> {
    if !from_stdin {
        return Ok((ask_password("Current password")?, new_password(false)?));
    }
    match Vec::from_iter(password_from_stdin()?.lines())[..] {
        [current, new] => Ok((current.to_owned(), new.to_owned())),
        _ => bail!("standard input must hold two lines: your current password, then the new one"),
    }
}

pub(crate) async fn run(command: Command, connection: &Connection, format: Format) -> Result<()> {
    let admin = connection.admin().await?;
    let (user, done) = match command {
        Command::List => {
            let users = admin.users().await?;
            let rows = users.iter().map(|user| [user.username.clone(), terminal::list(&user.roles)]);
            return format.show(&users, || terminal::table(["USER", "ROLES"], rows));
        }
        Command::Add { name, roles, password_stdin } => {
            (admin.add_user(&name, &new_password(password_stdin)?, &roles.role).await?, "Added")
        }
        Command::Passwd { name: Some(name), password_stdin } => {
            (admin.set_password(&name, &new_password(password_stdin)?).await?, "Set the password of")
        }
        Command::Passwd { name: None, password_stdin } => {
            let (current, new) = current_and_new_password(password_stdin)?;
            let user = admin.change_own_password(&current, &new).await?;
            terminal::note("Your tokens have ended; sign in again with `rscctl login`.");
            (user, "Changed the password of")
        }
        Command::Roles { name, roles } => (admin.set_roles(&name, &roles.role).await?, "Set the roles of"),
        Command::Remove { name } => (admin.remove_user(&name, connection::change()).await?, "Removed"),
    };
    format.show(&user, || format!("{done} user {} ({}).", user.username, terminal::list(&user.roles)))
}
