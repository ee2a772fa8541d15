//! The calls that manage users. All but those about one's own account need `ADMIN` on every stream.

use rsc_protocol::UserName;
use rsc_protocol::http::{
    Change, Credentials, Login, NewPassword, NewRoles, NewUser, OwnPassword, Session, TokenKeyRotated, User,
    Users,
};

use super::handle::Admin;
use crate::error::Result;
use crate::transport::request::Request;

fn request(name: &str, rest: &[&str]) -> Result<Request> {
    Ok(Request::new(&[&["users", name.parse::<UserName>()?.as_str()], rest].concat()))
}

fn texts(roles: &[impl AsRef<str>]) -> Vec<String> {
    roles.iter().map(|role| role.as_ref().to_owned()).collect()
}

impl Admin {
    /// Gets a token for a user. The client's own identity stays as it is.
    pub async fn login(&self, username: &str, password: &str) -> Result<Login> {
        let credentials = Credentials { username: username.into(), password: password.into() };
        self.coordinators.call(&Request::new(&["auth", "login"]).post(&credentials)).await
    }

    /// Who this client is signed in as, and with which roles.
    pub async fn session(&self) -> Result<Session> {
        self.coordinators.call(&Request::new(&["monitoring", "session"])).await
    }

    /// Every user, by name.
    pub async fn users(&self) -> Result<Vec<User>> {
        Ok(self.coordinators.call::<Users>(&Request::new(&["users"])).await?.users)
    }

    /// Adds a user with roles such as `READ`, `MEMBER:orders` or `WRITE:pay-*`. It also succeeds if the user
    /// exists with this password and these roles.
    pub async fn add_user(&self, name: &str, password: &str, roles: &[impl AsRef<str>]) -> Result<User> {
        let user = NewUser { password: password.into(), roles: texts(roles) };
        self.coordinators.call(&request(name, &[])?.post(&user)).await
    }

    /// Replaces a user's roles.
    pub async fn set_roles(&self, name: &str, roles: &[impl AsRef<str>]) -> Result<User> {
        self.coordinators.call(&request(name, &["roles"])?.put(&NewRoles { roles: texts(roles) })).await
    }

    /// Sets a user's password, which ends all their tokens.
    pub async fn set_password(&self, name: &str, password: &str) -> Result<User> {
        let body = NewPassword { password: password.into() };
        self.coordinators.call(&request(name, &["password"])?.put(&body)).await
    }

    /// Changes the password of this client's own user. That signs this client out for good.
    pub async fn change_own_password(&self, current: &str, password: &str) -> Result<User> {
        let body = OwnPassword { current_password: current.into(), password: password.into() };
        self.coordinators.call(&Request::new(&["auth", "password"]).put(&body)).await
    }

    /// Makes a new key to sign tokens, which ends every token. Clients that have a password sign in again by
    /// themselves, this one too.
    pub async fn rotate_token_key(&self, change: Change) -> Result<TokenKeyRotated> {
        self.coordinators.call(&Request::new(&["auth", "rotate-token-key"]).post(&change)).await
    }

    /// Removes a user, which ends all their tokens.
    pub async fn remove_user(&self, name: &str, change: Change) -> Result<User> {
        self.coordinators.call(&request(name, &[])?.delete(&change)).await
    }
}
