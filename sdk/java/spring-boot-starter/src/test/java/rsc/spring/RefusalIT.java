package rsc.spring;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import ch.qos.logback.classic.Level;
import ch.qos.logback.classic.Logger;
import java.util.List;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.slf4j.LoggerFactory;
import org.springframework.beans.factory.FactoryBean;
import org.springframework.boot.autoconfigure.AutoConfigurations;
import org.springframework.boot.test.context.runner.ApplicationContextRunner;
import org.springframework.boot.test.system.CapturedOutput;
import org.springframework.boot.test.system.OutputCaptureExtension;
import org.springframework.context.annotation.Bean;
import org.springframework.samples.Clinic;
import org.springframework.scheduling.annotation.Async;
import org.springframework.scheduling.annotation.EnableAsync;
import reactor.core.publisher.Mono;
import rsc.Client;
import rsc.Delivery;
import rsc.Message;
import rsc.NotFoundException;

/** A listener that could lose records, or could not work, keeps the application from starting. */
class RefusalIT {
    @EnableAsync
    static class Proxies {}

    static class Reactive extends Fixture.Probe {
        @StreamListener
        Mono<Void> handle(String text) {
            return Mono.empty();
        }
    }

    static class Lazy extends Fixture.Probe {
        @StreamListener
        CompletableFuture<Runnable> handle(String text) {
            return CompletableFuture.completedFuture(() -> see(text));
        }
    }

    static class FireAndForget extends Fixture.Probe {
        @Async
        @StreamListener
        void handle(String text) {}
    }

    static class Final extends Fixture.Probe {
        @StreamListener
        final void handle(String text) {}

        @Async
        void other() {}
    }

    static class Private extends Fixture.Probe {
        @StreamListener
        @SuppressWarnings("unused")
        private void handle(String text) {}

        @Async
        void other() {}
    }

    static class NoParameter extends Fixture.Probe {
        @StreamListener
        void handle() {}
    }

    static class TwoPayloads extends Fixture.Probe {
        @StreamListener
        void handle(String key, Fixture.Order order) {}
    }

    static class HalfABatch extends Fixture.Probe {
        @StreamListener
        void handle(List<Fixture.Order> orders, Message message) {}
    }

    static class ManualBatch extends Fixture.Probe {
        @StreamListener
        void handle(List<Delivery> deliveries) {}
    }

    static class NoResult extends Fixture.Probe {
        @StreamListener(sendTo = "out")
        void handle(String text) {}
    }

    static class NoTarget extends Fixture.Probe {
        @StreamListener(sendTo = "${unset:}")
        String handle(String text) {
            return text;
        }
    }

    static class BatchResult extends Fixture.Probe {
        @StreamListener(sendTo = "out")
        String handle(List<String> texts) {
            return texts.get(0);
        }
    }

    static class ManualResult extends Fixture.Probe {
        @StreamListener(sendTo = "out")
        String handle(Delivery delivery) {
            return delivery.text();
        }
    }

    static class SameGroup extends Fixture.Probe {
        @StreamListener
        void handle(String text) {}

        @StreamListener
        void handle(Message message) {}
    }

    static class NoGroup {
        @StreamListener(streamPrefix = "orders")
        void handle(String text) {}
    }

    static class NoProperty extends Fixture.Probe {
        @StreamListener(groupId = "${unset}")
        void handle(String text) {}
    }

    static class NoNumber extends Fixture.Probe {
        @StreamListener(concurrency = "many")
        void handle(String text) {}
    }

    static class NoExecutor extends Fixture.Probe {
        @StreamListener(executor = "absent")
        void handle(String text) {}
    }

    static class ManyReactive extends Fixture.Probe {
        @StreamListener
        List<Mono<Void>[]> handle(String text) {
            return List.of();
        }
    }

    static class KotlinResult extends Fixture.Probe {
        @StreamListener
        Optional<kotlin.Result<String>> handle(String text) {
            return Optional.empty();
        }
    }

    static class AsyncManual extends Fixture.Probe {
        @Async
        @StreamListener
        void handle(Delivery delivery) {}
    }

    static class OfSet extends Fixture.Probe {
        @StreamListener
        void handle(Set<Fixture.Order> orders) {}
    }

    static class OfIterable extends Fixture.Probe {
        @StreamListener
        void handle(Iterable<Fixture.Order> orders) {}
    }

    static class OfMessages extends Fixture.Probe {
        @StreamListener
        void handle(Message[] messages) {}
    }

    @ParameterizedTest
    @CsvSource(textBlock = """
            Reactive,      it returns a Mono
            Lazy,          it returns a Runnable
            FireAndForget, it is @Async
            AsyncManual,   it is @Async
            ManyReactive,  it returns a Mono
            KotlinResult,  it returns a kotlin.Result
            OfSet,         only a List asks for batches
            OfIterable,    only a List asks for batches
            OfMessages,    only a List asks for batches
            Final,         it is final
            Private,       Need to invoke method 'handle' found on proxy
            NoParameter,   it needs a parameter
            TwoPayloads,   only one parameter can be the payload
            HalfABatch,    a List asks for batches
            ManualBatch,   a batch cannot be acknowledged by hand
            NoResult,      it has sendTo
            NoTarget,      its sendTo comes to nothing
            BatchResult,   a batch has no one key
            ManualResult,  its result would come after its acknowledgement
            SameGroup,     another listener has the id absent/g
            NoGroup,       it has no groupId
            NoProperty,    Could not resolve placeholder 'unset'
            NoNumber,      its concurrency is "many"
            NoExecutor,    No bean named 'absent'
            """)
    void theErrorNamesTheMethodAndTheCause(String bean, String cause) throws ClassNotFoundException {
        application(Class.forName(RefusalIT.class.getName() + "$" + bean))
                .run(context -> assertThat(context)
                        .getFailure()
                        .hasMessageContaining(bean + ".handle cannot be a listener: " + cause));
    }

    @StreamConfiguration(streamPrefix = "${in}", consumerGroupName = "billing")
    static class Sound {
        @StreamListener
        void handle(String text) {}
    }

    @Test
    void aMissingStreamFailsTheStart() {
        application(Sound.class)
                .run(context -> assertThat(context)
                        .getFailure()
                        .hasStackTraceContaining("the listener absent/billing cannot start")
                        .hasRootCauseInstanceOf(NotFoundException.class));
    }

    static class Twins extends Fixture.Probe {
        @StreamListener(id = "a")
        void a(String text) {}

        @StreamListener(id = "b")
        void b(String text) {}
    }

    @Test
    void twoListenersOfAGroupCannotShareAMemberId() {
        var twins = application(Twins.class).withPropertyValues("rsc.listener.auto-startup=false");
        twins.run(context -> assertThat(context).hasNotFailed());
        twins.withPropertyValues("rsc.listener.member-id=pod")
                .run(context -> assertThat(context).getFailure().hasMessageContaining("supersede"));
    }

    @Test
    void aClassInAPackageOfSpringsIsScanned() {
        application(Clinic.class)
                .run(context -> assertThat(context).getFailure().hasMessageContaining("Clinic.handle cannot be"));
    }

    interface Service {}

    static class Hidden extends Fixture.Probe implements Service {
        @StreamListener
        void handle(String text) {}
    }

    static class Hiding {
        @Bean
        @org.springframework.context.annotation.Lazy
        Service lazy() {
            return new Hidden();
        }

        @Bean
        FactoryBean<Service> product() {
            return new FactoryBean<>() {
                @Override
                public Service getObject() {
                    return new Hidden();
                }

                @Override
                public Class<?> getObjectType() {
                    return Service.class;
                }
            };
        }
    }

    @Test
    @ExtendWith(OutputCaptureExtension.class)
    void aListenerThatItsBeansTypeHidesIsReported(CapturedOutput output) {
        String error = "Hidden.handle cannot be a listener: the declared type";
        Logger log = (Logger) LoggerFactory.getLogger(StreamListeners.class);
        log.setLevel(Level.WARN);
        application(Hiding.class).run(context -> {
            log.setLevel(null);
            assertThat(output).contains("The beans [lazy, product] are not made yet");
            assertThatThrownBy(() -> context.getBean("lazy")).hasStackTraceContaining(error);
        });
        application(Hiding.class)
                .withBean("user", Object.class, Object::new, it -> it.setDependsOn("product"))
                .run(context -> assertThat(context).getFailure().hasStackTraceContaining(error));
    }

    private static ApplicationContextRunner application(Class<?> bean) {
        return new ApplicationContextRunner()
                .withConfiguration(AutoConfigurations.of(RscAutoConfiguration.class))
                .withBean(Client.class, () -> Fixture.CLIENT, it -> it.setDestroyMethodName(""))
                .withPropertyValues("in=absent")
                .withUserConfiguration(Proxies.class, bean);
    }
}
