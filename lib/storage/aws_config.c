#include "storage/aws_config.h"

#include <ctype.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/file.h"

static const char *get_variable(const char *name)
{
    const char *value = getenv(name);

    return value && *value ? value : NULL;
}

static struct span trim_spaces(const char *start, const char *end)
{
    while (start < end && isspace((unsigned char)*start))
        start++;
    while (start < end && isspace((unsigned char)end[-1]))
        end--;
    return (struct span){start, (size_t)(end - start)};
}

/* Appends to `out` the file that `variable` names, or else ~/.aws/`name`, if it exists. */
static bool read_shared_file(const char *variable, const char *name, struct buf *out,
                             struct error *err)
{
    const char *home = get_variable("HOME");
    char *path = mem_copy_text(get_variable(variable));

    if (!path && home)
        path = mem_format("%s/.aws/%s", home, name);

    bool ok = !path || access(path, F_OK) != 0 || file_read(path, out, err);
    free(path);
    return ok;
}

/* Returns a copy of the value of `key` in `section` of the INI text `file`, or NULL. */
static char *find_setting(struct buf *file, const char *section, const char *key)
{
    bool is_in_section = false;

    for (const char *line = span_strip_bom(span_from_text(buf_get_text(file))).data; *line;) {
        const char *end = strchrnul(line, '\n');
        const char *separator = line + strcspn(line, "=]\n");
        struct span name = trim_spaces(line, separator);

        if (*separator == ']' && name.len && name.data[0] == '[')
            is_in_section = span_equals_text(trim_spaces(name.data + 1, separator), section);
        else if (*separator == '=' && is_in_section && span_equals_text(name, key)) {
            struct span value = trim_spaces(separator + 1, end);

            return value.len ? mem_copy_span(value.data, value.len) : NULL;
        }
        line = *end ? end + 1 : end;
    }
    return NULL;
}

/* The three values come from one source, so that a stray token cannot join another key. */
static void find_credentials(struct aws_config *config, struct buf *file, const char *section)
{
    if (config->access_key_id)
        return;
    config->access_key_id = find_setting(file, section, "aws_access_key_id");
    if (!config->access_key_id)
        return;
    config->secret_access_key = find_setting(file, section, "aws_secret_access_key");
    config->session_token = find_setting(file, section, "aws_session_token");
}

/* Returns a copy of the first variable that is set, or else of the file's setting, or NULL. */
static char *resolve_setting(const char *variable, const char *second_variable, struct buf *file,
                             const char *section, const char *key)
{
    const char *value = get_variable(variable);

    if (!value && second_variable)
        value = get_variable(second_variable);
    return value ? mem_copy_text(value) : find_setting(file, section, key);
}

bool aws_config_load(struct aws_config *config, struct error *err)
{
    const char *profile = get_variable("AWS_PROFILE") ? get_variable("AWS_PROFILE") : "default";
    char *section = mem_format("%s%s", strcmp(profile, "default") == 0 ? "" : "profile ", profile);
    struct buf credentials = {0};
    struct buf settings = {0};
    bool ok = read_shared_file("AWS_SHARED_CREDENTIALS_FILE", "credentials", &credentials, err) &&
              read_shared_file("AWS_CONFIG_FILE", "config", &settings, err);

    if ((config->access_key_id = mem_copy_text(get_variable("AWS_ACCESS_KEY_ID")))) {
        config->secret_access_key = mem_copy_text(get_variable("AWS_SECRET_ACCESS_KEY"));
        config->session_token = mem_copy_text(get_variable("AWS_SESSION_TOKEN"));
    }
    find_credentials(config, &credentials, profile);
    find_credentials(config, &settings, section);
    config->region =
        resolve_setting("AWS_REGION", "AWS_DEFAULT_REGION", &settings, section, "region");
    if (!config->region)
        config->region = mem_copy_text("us-east-1");
    config->endpoint = resolve_setting("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", &settings,
                                       section, "endpoint_url");
    config->ca_file = resolve_setting("AWS_CA_BUNDLE", NULL, &settings, section, "ca_bundle");
    if (ok && !config->secret_access_key) {
        error_set(err, STATUS_LOCAL, "no AWS credentials in the environment or in profile \"%s\"",
                  profile);
        ok = error_hint(err, "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or write them to "
                             "~/.aws/credentials.");
    }
    buf_release(&credentials);
    buf_release(&settings);
    free(section);
    return ok;
}

void aws_config_release(struct aws_config *config)
{
    free(config->access_key_id);
    free(config->secret_access_key);
    free(config->session_token);
    free(config->region);
    free(config->endpoint);
    free(config->ca_file);
    *config = (struct aws_config){0};
}
