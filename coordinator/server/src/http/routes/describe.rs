//! The parts of a route's description that several routes share.

use std::collections::BTreeMap;

use utoipa::IntoResponses;
use utoipa::openapi::security::SecurityRequirement;
use utoipa::openapi::{RefOr, Response};
use utoipa_axum::router::UtoipaMethodRouter;

use crate::http::auth::Authorized;

/// States the roles that `handler`'s extractor checks, so that the description cannot differ from the check.
pub(super) fn with_roles<A: Authorized, F, S>(
    _handler: impl Fn(A) -> F,
    mut route: UtoipaMethodRouter<S>,
) -> UtoipaMethodRouter<S> {
    let Some(roles) = A::ROLES else { return route };
    let mut choices = Vec::from_iter(roles.iter().map(|role| Some(role.name())));
    choices.resize(roles.len().max(1), None);
    let security =
        choices.into_iter().flat_map(|role| ["bearer", "basic"].map(|it| SecurityRequirement::new(it, role)));
    for item in route.1.paths.values_mut() {
        for operation in [&mut item.get, &mut item.post, &mut item.put, &mut item.patch, &mut item.delete]
            .into_iter()
            .flatten()
        {
            operation.security = Some(security.clone().collect());
        }
    }
    route
}

macro_rules! errors {
    ($($name:ident = $status:literal $codes:literal;)*) => {$(
        pub(super) struct $name;

        impl IntoResponses for $name {
            fn responses() -> BTreeMap<String, RefOr<Response>> {
                [($status.to_string(), Response::new($codes).into())].into()
            }
        }
    )*};
}

errors! {
    UnknownStream = 404 "`STREAM_NOT_FOUND`";
    UnknownGroup = 404 "`STREAM_NOT_FOUND`, `GROUP_NOT_FOUND`";
    RedisUnavailable = 503 "`REDIS_STREAM_PROVISIONING_FAILED`, `QUORUM_UNAVAILABLE`";
}
