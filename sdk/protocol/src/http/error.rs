//! The body of every reply that is not a success.

objects! {
    /// A refusal or a failure.
    pub struct ErrorBody {
        /// The HTTP status.
        pub status: u16,
        /// The kind of error, for programs.
        pub error_code: ErrorCode,
        /// The cause and the next step, for people.
        pub message: String,
    }
}

string_enums! {
    /// The kind of an error.
    #[non_exhaustive]
    pub enum ErrorCode {
        /// A name, number or body is not valid, or is over a limit.
        InvalidRequest,
        /// The credentials are missing, wrong or expired.
        Unauthorized,
        /// The user's roles do not allow this.
        Forbidden,
        /// No such route.
        NotFound,
        /// No such stream.
        StreamNotFound,
        /// No such group.
        GroupNotFound,
        /// No such reshard.
        MigrationNotFound,
        /// No such user.
        UserNotFound,
        /// No such category.
        CategoryNotFound,
        /// The route does not take this method.
        MethodNotAllowed,
        /// The stream exists, or its keys exist in Redis.
        StreamPrefixAlreadyExists,
        /// The group exists.
        GroupAlreadyExists,
        /// The category exists.
        CategoryAlreadyExists,
        /// The stream is the feed of a category, so it cannot be sent to or deleted by itself.
        StreamIsFeed,
        /// The request needs a format that not every node is known to apply.
        UpgradeUnfinished,
        /// The group has members, and the request did not set `force`.
        GroupHasActiveMembers,
        /// The stream cannot become `packed`, because it has members that read Redis themselves.
        StreamHasUnguardedMembers,
        /// Another reshard of the stream has not yet published its generation.
        ActiveMigrationExists,
        /// The stream or group that the client knew was deleted, and this one only shares its name.
        Recreated,
        /// The request names another cluster.
        WrongCluster,
        /// The change of nodes or of the leader would lose the quorum, or makes no sense.
        NodeChangeRefused,
        /// The user exists, with another password or other roles.
        UserAlreadyExists,
        /// The change would leave no administrator, or too many users.
        UserChangeRefused,
        /// The body is over the limit.
        PayloadTooLarge,
        /// The reshard is not the stream's latest, or was already rolled back.
        RollbackNotAllowed,
        /// Too many requests.
        RateLimitExceeded,
        /// Redis is down or refused the work.
        RedisStreamProvisioningFailed,
        /// The node is shutting down.
        CoordinatorTerminating,
        /// No leader with a quorum answered in time. A change may or may not have been made.
        QuorumUnavailable,
        /// The change was made, and its reply did not fit the memory that the node gives the user.
        ReplyDropped,
        /// A fault in the coordinator, or a code that this version does not know.
        #[serde(other)]
        InternalError,
    }
}

impl ErrorCode {
    /// The HTTP status that goes with the code.
    pub fn status(self) -> u16 {
        match self {
            Self::InvalidRequest => 400,
            Self::Unauthorized => 401,
            Self::Forbidden => 403,
            Self::NotFound | Self::StreamNotFound | Self::GroupNotFound | Self::MigrationNotFound => 404,
            Self::UserNotFound | Self::CategoryNotFound => 404,
            Self::MethodNotAllowed => 405,
            Self::StreamPrefixAlreadyExists
            | Self::GroupAlreadyExists
            | Self::CategoryAlreadyExists
            | Self::StreamIsFeed
            | Self::UpgradeUnfinished
            | Self::GroupHasActiveMembers
            | Self::StreamHasUnguardedMembers
            | Self::ActiveMigrationExists
            | Self::Recreated
            | Self::NodeChangeRefused
            | Self::UserAlreadyExists
            | Self::UserChangeRefused
            | Self::WrongCluster => 409,
            Self::PayloadTooLarge => 413,
            Self::RollbackNotAllowed => 422,
            Self::RateLimitExceeded => 429,
            Self::InternalError => 500,
            Self::ReplyDropped => 503,
            Self::RedisStreamProvisioningFailed | Self::CoordinatorTerminating | Self::QuorumUnavailable => {
                503
            }
        }
    }
}
