<configuration>
  <!-- Many tests make a listener fail on purpose. To see the logs, pass -Dlog=INFO. -->
  <appender name="console" class="ch.qos.logback.core.ConsoleAppender">
    <encoder>
      <pattern>%d{HH:mm:ss.SSS} %level %logger{20}: %msg%n</pattern>
    </encoder>
  </appender>
  <root level="${log:-OFF}">
    <appender-ref ref="console"/>
  </root>
</configuration>
