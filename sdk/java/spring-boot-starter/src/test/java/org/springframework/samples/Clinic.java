package org.springframework.samples;

import rsc.spring.StreamListener;

/** An application's class in a package of Spring's, as in its samples. */
public class Clinic {
    @StreamListener(streamPrefix = "visits")
    void handle(String text) {}
}
