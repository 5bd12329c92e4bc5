<?xml version="1.0"?>
<!-- Hides Hadoop's own defaults. No configuration can then reach a real store, and Hudi, which
     parses and copies this file for nearly every object, runs several times faster. -->
<configuration>
  <property><name>fs.s3a.impl</name><value>Bucket</value></property>
  <property><name>fs.hdfs.impl</name><value>Bucket</value></property>
</configuration>
