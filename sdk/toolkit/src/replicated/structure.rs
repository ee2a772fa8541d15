//! What a value, a list, a set and a map have in common.

use std::time::Duration;

use crate::error::{Error, Result};
use crate::limits;
use crate::log::Spec;

pub(super) fn spec(kind: &'static str) -> Spec {
    Spec { data: &["data"], readers_renew: true, ..Spec::new(kind) }
}

pub(super) fn with_idle_ttl(spec: Spec, ttl: Duration) -> Result<Spec> {
    let (least, most) = limits::IDLE_TTL;
    if !(least..=most).contains(&ttl) {
        return Err(Error::Config(format!("the idle TTL is {ttl:?}; it must be {least:?} to {most:?}")));
    }
    Ok(Spec { idle: Some(ttl), ..spec })
}

/// The methods of every structure, which is a tuple struct around its replica.
macro_rules! structure {
    ($name:ident<$($parameter:ident: $bound:ident),+>, changes: <$key:ty, $value:ty>) => {
        impl<$($parameter: $bound),+> $name<$($parameter),+> {
            /// The changes from now on.
            pub fn changes(&self) -> $crate::Changes<$key, $value> {
                self.0.listen(None)
            }

            /// The present contents as additions, and then the changes, with nothing lost in between.
            pub fn watch(&self) -> $crate::Changes<$key, $value> {
                self.0.listen(Some(Default::default()))
            }

            /// Empties it. If cancelled, it may still be emptied.
            pub async fn clear(&self) -> $crate::Result<()> {
                self.0.write(&[b"clear"]).await.map(drop)
            }

            /// Waits until reads show every write that any process had finished before this call. Cancel-safe.
            pub async fn sync(&self) -> $crate::Result<()> {
                self.0.sync().await
            }

            /// Waits until reads show all that this process has queued, and gives the first failure since the
            /// last flush. The other writes went on.
            pub async fn flush(&self) -> $crate::Result<()> {
                self.0.writer.flush().await?;
                self.0.sync().await
            }

            /// Reads show every write that is older than this. It stays near or below a second, though changes
            /// come far sooner, and grows while Redis is out of reach.
            pub fn staleness(&self) -> std::time::Duration {
                self.0.staleness()
            }
        }

        impl<$($parameter: $bound),+> $crate::Open<$name<$($parameter),+>> {
            /// Deletes the structure once no process has had it open for so long. The time is stored,
            /// and holds for handles that give none. Without one, a structure never expires.
            pub fn idle_ttl(self, ttl: std::time::Duration) -> Self {
                self.with(|spec| super::structure::with_idle_ttl(spec, ttl))
            }
        }

        impl<$($parameter: $bound),+> Clone for $name<$($parameter),+> {
            fn clone(&self) -> Self {
                Self(self.0.clone())
            }
        }

        impl<$($parameter: $bound),+> std::fmt::Debug for $name<$($parameter),+> {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_tuple(stringify!($name)).field(&self.0.writer.log().name()).finish()
            }
        }
    };
}
pub(super) use structure;
