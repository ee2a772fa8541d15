use openraft::StorageError;
use openraft::testing::log::{StoreBuilder, Suite};
use rsc_raft_store::{Log, Replica, Types};
use tempfile::TempDir;

use crate::store::Store;

struct Builder;

impl StoreBuilder<Types, Log, Replica, TempDir> for Builder {
    async fn build(&self) -> Result<(TempDir, Log, Replica), StorageError<Types>> {
        let dir = TempDir::new().unwrap();
        let store = Store::open(dir.path()).unwrap();
        Ok((dir, store.log, store.replica))
    }
}

#[tokio::test]
async fn the_store_passes_openrafts_suite() {
    Suite::test_all(Builder).await.unwrap();
}
