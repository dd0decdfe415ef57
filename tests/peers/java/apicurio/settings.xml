<!-- Disables the repositories other than Maven Central that Apicurio's POM names. -->
<settings>
  <mirrors>
    <mirror>
      <id>disabled</id>
      <mirrorOf>*,!central</mirrorOf>
      <url>file:///nonexistent</url>
    </mirror>
  </mirrors>
</settings>
