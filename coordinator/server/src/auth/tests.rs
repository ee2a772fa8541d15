//! Tests of users and their tokens together.

use jiff::Timestamp;

use super::password::{PasswordHash, random_bytes};
use super::role::RoleBinding;
use super::store::{ADMIN, Account, AuthCommand, AuthStore, User, UserChangeError};
use super::token::TokenError;
use crate::limits::TOKEN_LIFE;

fn set_admin(auth: &mut AuthStore, at_revision: u64) {
    auth.apply(AuthCommand::SetAdmin {
        at_revision,
        password: PasswordHash::unmatched(),
        token_key: random_bytes(),
    });
}

fn token(auth: &AuthStore, now: Timestamp) -> String {
    auth.sign_in(auth.user(ADMIN).unwrap(), now, TOKEN_LIFE).unwrap().access_token
}

#[test]
fn a_role_includes_only_what_it_should() {
    let names = |binding: &str| {
        let (password, bindings) = (PasswordHash::unmatched(), [binding.parse().unwrap()].into());
        User { name: "u".into(), password, bindings, password_revision: 1 }.role_names()
    };
    assert_eq!(names("ADMIN"), ["ADMIN", "WRITE", "READ", "MEMBER"]);
    assert_eq!(names("WRITE"), ["WRITE", "READ"]);
    assert_eq!(names("MONITOR"), ["READ"]);
    assert_eq!(names("MEMBER"), ["MEMBER"]);
    assert_eq!(names("ADMIN:a*"), ["ADMIN:a*"]);
}

#[test]
fn two_admins_who_remove_each_other_at_once_leave_one() {
    let mut auth = AuthStore::default();
    set_admin(&mut auth, 0);
    let account = Account { password: PasswordHash::unmatched(), bindings: [RoleBinding::Admin].into() };
    assert!(auth.apply(auth.set_user("root", Some(account)).unwrap()));
    let [first, second] = [ADMIN, "root"].map(|name| auth.set_user(name, None).unwrap());
    assert!(auth.apply(first) && !auth.apply(second));
    assert_eq!(auth.set_user("root", None).err(), Some(UserChangeError::LastAdmin));
}

#[test]
fn a_token_outlives_a_late_set_up_but_not_a_new_password() {
    let mut auth = AuthStore::default();
    set_admin(&mut auth, 0);
    let token = token(&auth, Timestamp::now());
    set_admin(&mut auth, 0);
    assert!(auth.bearer(&token).is_ok());
    set_admin(&mut auth, 1);
    assert_eq!(auth.bearer(&token).err(), Some(TokenError::Revoked));
}

#[test]
fn a_new_key_ends_the_tokens_from_before_and_a_late_copy_of_its_command_ends_no_more() {
    let mut auth = AuthStore::default();
    set_admin(&mut auth, 0);
    let (old, commands) = (token(&auth, Timestamp::now()), [auth.new_token_key(), auth.new_token_key()]);
    let [first, late] = commands;
    assert!(auth.apply(first));
    let new = token(&auth, Timestamp::now());
    assert!(!auth.apply(late) && auth.bearer(&new).is_ok());
    assert_eq!(auth.bearer(&old).err(), Some(TokenError::Invalid));
}

#[test]
fn an_old_token_and_one_of_another_cluster_are_refused() {
    let (mut ours, mut theirs) = (AuthStore::default(), AuthStore::default());
    set_admin(&mut ours, 0);
    set_admin(&mut theirs, 0);
    let long_ago = Timestamp::now() - TOKEN_LIFE - std::time::Duration::from_secs(2);
    assert_eq!(ours.bearer(&token(&ours, long_ago)).err(), Some(TokenError::Expired));
    assert_eq!(ours.bearer(&token(&theirs, Timestamp::now())).err(), Some(TokenError::Invalid));
}

#[test]
fn fuzz_no_changed_token_is_accepted() {
    let mut auth = AuthStore::default();
    set_admin(&mut auth, 0);
    let token = token(&auth, Timestamp::now());
    rsc_testkit::fuzz(&[&token], |bytes| {
        let text = String::from_utf8_lossy(bytes);
        assert_eq!(auth.bearer(&text).is_ok(), text == token);
    });
}
