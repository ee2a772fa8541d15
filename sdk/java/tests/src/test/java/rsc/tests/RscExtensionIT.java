package rsc.tests;

import static org.assertj.core.api.Assertions.assertThat;

import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.RepeatedTest;
import org.junit.jupiter.api.extension.ExtendWith;
import rsc.Client;
import rsc.admin.StreamDescription;
import rsc.junit.Cluster;
import rsc.junit.RscExtension;

@ExtendWith(RscExtension.class)
class RscExtensionIT {
    @BeforeAll
    static void createAStreamForTheClass(Client client) {
        client.admin().createStream("for-all", 1);
    }

    @RepeatedTest(2)
    void aTestsStreamsGoWithItAndThoseOfItsClassStay(Client client, Cluster cluster) {
        client.admin().createStream("for-one", 1);
        cluster.close();
        assertThat(client.admin().streams()).extracting(StreamDescription::name).containsExactly("for-all", "for-one");
        assertThat(cluster.toString()).doesNotContain(cluster.token());
    }
}
