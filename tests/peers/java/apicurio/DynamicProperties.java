package pgcdc;

import io.apicurio.common.apps.config.DynamicConfigPropertyList;
import java.util.List;
import javax.enterprise.inject.Produces;
import javax.inject.Singleton;

/** Replaces the Quarkus extension that pom.xml excludes. */
@Singleton
public class DynamicProperties {
    @Produces
    public DynamicConfigPropertyList createPropertyList() {
        return new DynamicConfigPropertyList(List.of());
    }
}
