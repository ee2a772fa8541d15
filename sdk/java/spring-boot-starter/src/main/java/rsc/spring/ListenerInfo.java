package rsc.spring;

/**
 * Says which listener something is about.
 *
 * @param id its {@link StreamListener#id}
 * @param stream the stream that it reads
 * @param group the group that it is a member of
 */
public record ListenerInfo(String id, String stream, String group) {}
