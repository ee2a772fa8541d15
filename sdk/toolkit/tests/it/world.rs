//! What the tests share: a deployment to run a scenario on, and ways to break it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use redis::FromRedisValue;
use rsc_testkit::{Proxy, Redis, RedisCluster};
use rsc_toolkit::{Toolkit, ToolkitBuilder};

/// Runs each `async fn scenario(World)` on a standalone server of its own, and all at once on one Cluster.
/// They share that Cluster, so a scenario that harms a server makes a [`World::standalone`] for itself.
macro_rules! on_both {
    ($($scenario:ident),+ $(,)?) => {
        mod standalone {
            $(
                #[tokio::test]
                async fn $scenario() {
                    super::$scenario(crate::world::World::standalone().await).await;
                }
            )+
        }

        #[tokio::test]
        async fn all_of_them_on_a_cluster() {
            let world = crate::world::World::cluster(0).await;
            tokio::join!($(Box::pin($scenario(world.in_another_namespace()))),+);
        }
    };
}

/// Longer than anything takes on a loaded machine.
pub(crate) const TIMEOUT: Duration = Duration::from_secs(60);

#[expect(clippy::large_enum_variant, reason = "there is one for each test")]
enum Servers {
    Standalone(Redis),
    Cluster(RedisCluster),
}

/// Redis behind proxies, and a namespace in it.
#[derive(Clone)]
pub(crate) struct World {
    servers: Arc<Servers>,
    pub namespace: String,
}

impl World {
    pub(crate) async fn standalone() -> Self {
        Self::on(Servers::Standalone(Redis::builder().proxied().start().await.unwrap()).into())
    }

    /// Three primaries, each with so many replicas.
    pub(crate) async fn cluster(replicas: usize) -> Self {
        Self::on(
            Servers::Cluster(Redis::builder().proxied().start_cluster(3, replicas).await.unwrap()).into(),
        )
    }

    fn on(servers: Arc<Servers>) -> Self {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        Self { servers, namespace: format!("app{}", NEXT.fetch_add(1, Ordering::Relaxed)) }
    }

    pub(crate) fn in_another_namespace(&self) -> Self {
        Self::on(self.servers.clone())
    }

    pub(crate) fn url(&self) -> String {
        self.nodes().iter().map(Redis::url).collect::<Vec<_>>().join(",")
    }

    pub(crate) fn nodes(&self) -> &[Redis] {
        match &*self.servers {
            Servers::Standalone(redis) => std::slice::from_ref(redis),
            Servers::Cluster(cluster) => cluster.nodes(),
        }
    }

    pub(crate) fn as_cluster(&self) -> &RedisCluster {
        let Servers::Cluster(cluster) = &*self.servers else { panic!("this is no Cluster") };
        cluster
    }

    pub(crate) fn builder(&self) -> ToolkitBuilder {
        Toolkit::builder(&self.namespace).timeout(TIMEOUT)
    }

    /// What another process would have: its own connections and origin.
    pub(crate) async fn process(&self) -> Toolkit {
        rsc_testkit::eventually_ok("a connection", async || self.builder().connect(&self.url()).await).await
    }

    /// A process that reaches a standalone server through a proxy of its own, so that it alone can be cut off.
    pub(crate) async fn process_behind_proxy(&self) -> (Toolkit, Proxy) {
        let proxy = Proxy::start(self.nodes()[0].address()).await.unwrap();
        (self.builder().connect(&format!("redis://{}", proxy.address())).await.unwrap(), proxy)
    }

    /// A key of `name`, which needs no escaping.
    pub(crate) fn key(&self, name: &str, suffix: &str) -> String {
        format!("rsc:{}:{{{name}}}:{suffix}", self.namespace)
    }

    /// Runs a command, past the proxy, on the server that has its second word as a key.
    pub(crate) async fn call<T: FromRedisValue>(&self, command: &[&str]) -> T {
        let node = match &*self.servers {
            Servers::Standalone(redis) => redis,
            Servers::Cluster(cluster) => cluster.node_for(command[1]).await.unwrap(),
        };
        node.call(command).await.unwrap()
    }

    /// How often a standalone server has run a command.
    pub(crate) async fn calls_of(&self, command: &str) -> u32 {
        let stats: String = self.call(&["INFO", "commandstats"]).await;
        let calls = stats.split_once(&format!("cmdstat_{command}:calls=")).unwrap().1;
        calls.split_once(',').unwrap().0.parse().unwrap()
    }

    /// Every key in the namespace.
    pub(crate) async fn keys(&self) -> Vec<String> {
        let (pattern, mut keys) = (format!("rsc:{}:*", self.namespace), Vec::new());
        for node in self.nodes() {
            keys.extend(node.call::<Vec<String>>(&["KEYS", &pattern]).await.unwrap());
        }
        keys.sort();
        keys.dedup();
        keys
    }

    /// Closes the connections of every process.
    pub(crate) fn cut(&self) {
        self.nodes().iter().for_each(|node| node.proxy().cut());
    }
}

/// The outcome of something that must not hang.
pub(crate) async fn soon<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(TIMEOUT, work).await.expect("it should have ended by now")
}
