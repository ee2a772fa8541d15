//! Users, their roles and their passwords.

objects! {
    /// A user of the coordinators.
    pub struct User {
        /// Their name.
        pub username: String,
        /// Such as `READ`, `MEMBER:orders` for one stream, or `WRITE:pay-*` for a prefix.
        pub roles: Vec<String>,
    }

    /// The reply to `GET /users`.
    pub struct Users {
        /// Every user, by name.
        pub users: Vec<User>,
    }

    /// The reply to `POST /auth/rotate-token-key`.
    pub struct TokenKeyRotated {
        /// Every token from before this has ended.
        #[cfg_attr(feature = "openapi", schema(value_type = String, format = DateTime))]
        pub rotated_at: jiff::Timestamp,
    }

    /// The body of `PUT /users/{username}/roles`.
    pub struct NewRoles {
        /// All the roles that the user is to have.
        pub roles: Vec<String>,
    }
}

secret_objects! {
    /// The body of `POST /users/{username}`.
    pub struct NewUser {
        /// Their password.
        pub password: String,
        /// At least one role.
        pub roles: Vec<String>,
    }

    /// The body of `PUT /users/{username}/password`.
    pub struct NewPassword {
        /// The new password.
        pub password: String,
    }

    /// The body of `PUT /auth/password`.
    pub struct OwnPassword {
        /// The caller's password until now.
        pub current_password: String,
        /// The new password.
        pub password: String,
    }
}
