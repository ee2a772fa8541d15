package rsc.spring;

import java.lang.reflect.Method;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.Executor;
import org.springframework.aop.framework.AopProxyUtils;
import org.springframework.aop.framework.autoproxy.AutoProxyUtils;
import org.springframework.aop.scope.ScopedProxyUtils;
import org.springframework.beans.factory.FactoryBean;
import org.springframework.beans.factory.annotation.AnnotatedBeanDefinition;
import org.springframework.beans.factory.config.BeanDefinition;
import org.springframework.beans.factory.config.ConfigurableListableBeanFactory;
import org.springframework.core.MethodIntrospector;
import org.springframework.core.annotation.AnnotatedElementUtils;
import org.springframework.core.annotation.AnnotationUtils;
import org.springframework.core.env.Environment;
import org.springframework.util.Assert;
import org.springframework.util.ClassUtils;
import org.springframework.util.ReflectionUtils.MethodFilter;
import org.springframework.util.StringUtils;
import rsc.Client;
import rsc.Consumer;

/** Finds the {@link StreamListener} methods. It goes by the beans' types, so that it finds those of lazy beans too. */
record ListenerScanner(
        ConfigurableListableBeanFactory beans,
        Environment environment,
        Client client,
        Payloads payloads,
        RscProperties.Listener defaults,
        HiddenListeners hidden) {

    private static final ClassValue<Set<Method>> LISTENERS = new ClassValue<>() {
        @Override
        protected Set<Method> computeValue(Class<?> type) {
            MethodFilter isListener = method -> AnnotatedElementUtils.hasAnnotation(method, StreamListener.class);
            try {
                return MethodIntrospector.selectMethods(type, isListener);
            } catch (IllegalStateException | LinkageError error) {
                // Some of Spring's own classes name libraries that are absent.
                if (isSprings(type.getName())) {
                    return Set.of();
                }
                throw error;
            }
        }
    };

    /** The listeners by their ids, none of them started. */
    Map<String, ListenerContainer> scan() {
        Map<String, ListenerContainer> found = new LinkedHashMap<>();
        Set<String> keys = new HashSet<>();
        Set<List<String>> groups = new HashSet<>();
        List<String> opaque = new ArrayList<>();
        for (String name : beans.getBeanNamesForType(Object.class)) {
            Class<?> type = typeOf(name);
            if (isOpaque(name, type)) {
                opaque.add(name);
            }
            for (Method method : listenersOf(type)) {
                try {
                    ListenerContainer listener = container(beans.getBean(name), type, method);
                    String id = listener.info().id();
                    Assert.state(
                            found.putIfAbsent(id, listener) == null,
                            "another listener has the id " + id + "; listeners of one group each get only a share of"
                                    + " the records, so give it another group, or another id if you want that");
                    Assert.state(
                            groups.add(List.of(
                                            listener.info().stream(),
                                            listener.info().group()))
                                    || !StringUtils.hasText(defaults.memberId()),
                            "another listener is in its group, and with one rsc.listener.member-id each would"
                                    + " supersede the other; unset that, or use one listener with a concurrency");
                    keys.add(HiddenListeners.key(name, method));
                } catch (RuntimeException error) {
                    String where = ClassUtils.getShortName(type) + "." + method.getName();
                    throw new IllegalStateException(where + " cannot be a listener: " + error.getMessage(), error);
                }
            }
        }
        hidden.scanned(keys, opaque);
        return found;
    }

    private ListenerContainer container(Object bean, Class<?> type, Method method) {
        var options = new ListenerOptions(type, method, defaults, environment);
        ListenerInfo info = options.info();
        var handler = new ListenerMethod(bean, type, method, payloads, options.sendTo());
        Consumer.Builder builder = client.consumer(info.stream(), info.group());
        options.configure(builder, handler.isBatch());
        options.executor().ifPresent(name -> builder.executor(beans.getBean(name, Executor.class)));
        subscribe(lifecyclesFor(bean), info, builder);
        return new ListenerContainer(info, options.autoStartup(), () -> handler.start(builder));
    }

    private List<ShardLifecycle> lifecyclesFor(Object bean) {
        return beans.getBeanProvider(ShardLifecycle.class)
                .orderedStream()
                .filter(it -> it == bean
                        || listenersOf(AopProxyUtils.ultimateTargetClass(it)).isEmpty())
                .toList();
    }

    private static void subscribe(List<ShardLifecycle> lifecycles, ListenerInfo info, Consumer.Builder builder) {
        if (!lifecycles.isEmpty()) {
            builder.onAssigned(lease -> tell(lifecycles, it -> it.onAssigned(info, lease)))
                    .onRevoked(lease -> tell(lifecycles, it -> it.onRevoked(info, lease)))
                    .onLost(lease -> tell(lifecycles, it -> it.onLost(info, lease)))
                    .onDataLoss(loss -> lifecycles.forEach(it -> it.onDataLoss(info, loss)));
        }
    }

    private interface Callback {
        void call(ShardLifecycle lifecycle) throws Exception;
    }

    /** Calls every bean even if one throws, so that each hears of both ends of a grant. */
    private static void tell(List<ShardLifecycle> lifecycles, Callback callback) throws Exception {
        List<Exception> failures = new ArrayList<>();
        for (ShardLifecycle lifecycle : lifecycles) {
            try {
                callback.call(lifecycle);
            } catch (Exception failure) {
                failures.add(failure);
            }
        }
        if (!failures.isEmpty()) {
            Exception first = failures.get(0);
            failures.stream().filter(it -> it != first).forEach(first::addSuppressed);
            throw first;
        }
    }

    /** The class behind a bean's proxies, or Object if there is none to look at. */
    private Class<?> typeOf(String name) {
        if (ScopedProxyUtils.isScopedTarget(name)) {
            return Object.class;
        }
        Object bean = beans.getSingleton(name);
        Class<?> type = bean == null || bean instanceof FactoryBean
                ? AutoProxyUtils.determineTargetClass(beans, name)
                : AopProxyUtils.ultimateTargetClass(bean);
        return type == null ? Object.class : ClassUtils.getUserClass(type);
    }

    /** Whether the application declares a bean that is made on demand as an interface without listeners. */
    private boolean isOpaque(String name, Class<?> type) {
        if (!type.isInterface()
                || !beans.containsBeanDefinition(name)
                || !listenersOf(type).isEmpty()) {
            return false;
        }
        BeanDefinition definition = beans.getBeanDefinition(name);
        String declarer = definition instanceof AnnotatedBeanDefinition annotated
                ? annotated.getMetadata().getClassName()
                : type.getName();
        return definition.isSingleton()
                && !isSprings(declarer)
                && !declarer.startsWith(RscAutoConfiguration.class.getName());
    }

    private static boolean isSprings(String className) {
        return className.startsWith("org.springframework.");
    }

    static Set<Method> listenersOf(Class<?> type) {
        return AnnotationUtils.isCandidateClass(type, StreamListener.class) ? LISTENERS.get(type) : Set.of();
    }
}
