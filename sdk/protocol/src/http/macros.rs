//! The derives that the JSON types share.

/// Declares JSON objects with camel-case fields.
macro_rules! objects {
    ($($item:item)*) => {$(
        #[derive(Debug, Clone, PartialEq, serde::Serialize, serde::Deserialize)]
        #[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
        #[serde(rename_all = "camelCase")]
        $item
    )*};
}

/// Declares enums that are upper-case words in JSON.
macro_rules! string_enums {
    ($($item:item)*) => {$(
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
        #[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
        #[serde(rename_all = "SCREAMING_SNAKE_CASE")]
        $item
    )*};
}

/// Declares JSON objects that have no `Debug`, so that they cannot reach a log.
macro_rules! secret_objects {
    ($($item:item)*) => {$(
        #[derive(Clone, serde::Serialize, serde::Deserialize)]
        #[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
        #[serde(rename_all = "camelCase")]
        $item
    )*};
}
