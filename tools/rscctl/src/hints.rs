//! Hints that follow an error.

/// The next step after an SDK error, in terms of rscctl's own commands and variables.
pub(crate) fn hint_for(error: &anyhow::Error) -> Option<&'static str> {
    use rsc::Error;
    use rsc::api::ErrorCode;

    Some(match error.downcast_ref()? {
        Error::Unauthorized(_) => "check RSC_TOKEN or RSC_PASSWORD, or unset them and run `rscctl login`",
        Error::CoordinatorsUnreachable(cause) if cause.contains("certificate") => {
            "set RSC_CA_FILE to the authority of the nodes' certificates, which must name the hosts in RSC_URL"
        }
        Error::CoordinatorsUnreachable(_) => {
            "check RSC_URL and that a coordinator runs; `rscctl dev` starts some"
        }
        Error::QuorumUnavailable(_) => {
            "start a majority of the nodes; `rscctl cluster status` shows which are down"
        }
        Error::RedisUnavailable(_) => {
            "check that Redis runs, and that RSC_REDIS and the coordinators name it"
        }
        Error::Refused { code: ErrorCode::GroupHasActiveMembers, .. } => "stop the consumers, or add --force",
        _ => return None,
    })
}
