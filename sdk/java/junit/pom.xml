<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0" xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance"
         xsi:schemaLocation="http://maven.apache.org/POM/4.0.0 https://maven.apache.org/xsd/maven-4.0.0.xsd">
  <modelVersion>4.0.0</modelVersion>
  <parent>
    <groupId>rsc</groupId>
    <artifactId>rsc-parent</artifactId>
    <version>0.2.0</version>
  </parent>

  <artifactId>rsc-junit</artifactId>
  <name>Redis Stream Coordinator: a throwaway cluster for JUnit</name>

  <dependencies>
    <dependency>
      <groupId>rsc</groupId>
      <artifactId>rsc-client</artifactId>
      <version>${project.version}</version>
    </dependency>
    <!-- The user's own, 5 or 6. Use nothing that either lacks. -->
    <dependency>
      <groupId>org.junit.jupiter</groupId>
      <artifactId>junit-jupiter-api</artifactId>
      <scope>provided</scope>
    </dependency>
  </dependencies>

  <build>
    <plugins>
      <plugin>
        <artifactId>maven-jar-plugin</artifactId>
        <configuration>
          <archive>
            <manifestEntries>
              <Automatic-Module-Name>rsc.junit</Automatic-Module-Name>
            </manifestEntries>
          </archive>
        </configuration>
      </plugin>
    </plugins>
  </build>
</project>
