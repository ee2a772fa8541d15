package rsc.spring;

import java.lang.reflect.Method;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;
import org.springframework.aop.framework.AopProxyUtils;
import org.springframework.aop.scope.ScopedProxyUtils;
import org.springframework.beans.factory.FactoryBean;
import org.springframework.beans.factory.config.BeanPostProcessor;
import org.springframework.util.Assert;
import org.springframework.util.ClassUtils;

/** Reports listeners that the scan cannot see, because a lazy bean or a FactoryBean declares a wider type. */
final class HiddenListeners implements BeanPostProcessor {
    private static final Logger LOG = LoggerFactory.getLogger(StreamListeners.class);

    private final Map<String, Class<?>> made = new ConcurrentHashMap<>();
    private volatile @Nullable Set<String> found;

    static String key(String bean, Method method) {
        return bean + "." + method.getName();
    }

    @Override
    public Object postProcessAfterInitialization(Object bean, String name) {
        if (!(bean instanceof FactoryBean) && !ScopedProxyUtils.isScopedTarget(name)) {
            Class<?> type = ClassUtils.getUserClass(AopProxyUtils.ultimateTargetClass(bean));
            Set<String> keys = found;
            if (keys == null) {
                made.put(name, type);
            } else {
                check(keys, name, type);
            }
        }
        return bean;
    }

    /**
     * Takes the {@linkplain #key keys} of the listeners that the scan found, and the beans that it saw only as an
     * interface. Those that are not made yet are left so, since making one may have effects.
     */
    void scanned(Set<String> keys, List<String> opaque) {
        found = keys;
        made.forEach((name, type) -> check(keys, name, type));
        List<String> unknown =
                opaque.stream().filter(name -> !made.containsKey(name)).toList();
        if (!unknown.isEmpty()) {
            LOG.warn(
                    "The beans {} are not made yet and are declared as interfaces, so no @StreamListener in their"
                            + " classes will run. If one has a listener, declare it with its class",
                    unknown);
        }
    }

    private static void check(Set<String> keys, String name, Class<?> type) {
        for (Method method : ListenerScanner.listenersOf(type)) {
            Assert.state(
                    keys.contains(key(name, method)),
                    () -> ClassUtils.getShortName(type) + "." + method.getName() + " cannot be a listener: the declared"
                            + " type of the bean " + name + " hides it; declare the bean with its class");
        }
    }
}
