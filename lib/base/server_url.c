/* Parses a server's URL, and finds the password. */
#include "base/server_url.h"

#include <ctype.h>
#include <stdlib.h>

#include "base/file.h"
#include "base/log.h"

bool server_url_has_scheme(const struct server_url *server, const char *scheme)
{
    return text_has_prefix(server->url, scheme);
}

char *url_decode(struct span text)
{
    const char *p = text.data;
    const char *end = p + text.len;
    struct buf out = {0};

    while (p < end) {
        bool is_escape = *p == '%' && end - p > 2 && isxdigit((unsigned char)p[1]) &&
                         isxdigit((unsigned char)p[2]);

        buf_add_char(&out, is_escape ? (char)strtol((char[]){p[1], p[2], '\0'}, NULL, 16) : *p);
        p += is_escape ? 3 : 1;
    }
    return buf_detach(&out);
}

void server_url_validate_tls(const struct server_url *server, const char *tls_scheme)
{
    const struct tls_files *files = &server->tls_files;

    if (files->key_file && !files->cert_file)
        cli_exit_with_usage_error("--cert-key needs --cert");
    if ((files->ca_file || files->cert_file) && !server_url_has_scheme(server, tls_scheme))
        cli_exit_with_usage_error("%s needs a URL that begins with %s",
                                  files->ca_file ? "--cacert" : "--cert", tls_scheme);
}

bool secret_read_file(const char *path, const char *noun, char **secret, struct error *err)
{
    struct buf file = {0};
    bool ok = file_read(path, &file, err);
    const char *text = span_strip_bom(span_from_text(buf_get_text(&file))).data;

    free(*secret);
    *secret = mem_copy_span(text, strcspn(text, "\r\n"));
    buf_release(&file);
    return ok && (**secret || error_set(err, STATUS_LOCAL, "file \"%s\" holds no %s", path, noun));
}

bool server_url_resolve(struct server_url *server, const char *variable, struct error *err)
{
    char *rest = strstr(server->url, "://") + strlen("://");
    char *at_sign = strrchr(rest, '@');
    char *colon = at_sign ? memchr(rest, ':', (size_t)(at_sign - rest)) : NULL;
    const char *environment_password = getenv(variable);
    const char *option_name = server->option_name ? server->option_name : "-d";

    server->timeout_ms = server->timeout_ms ? server->timeout_ms : SERVER_URL_DEFAULT_TIMEOUT_MS;
    server->address = mem_copy_text(at_sign ? at_sign + 1 : rest);
    if (at_sign && (colon ? colon : at_sign) > rest)
        server->user = url_decode((struct span){rest, (size_t)((colon ? colon : at_sign) - rest)});
    if (at_sign && colon) {
        server->password = url_decode((struct span){colon + 1, (size_t)(at_sign - colon - 1)});
        memset(colon + 1, '*', (size_t)(at_sign - colon - 1));
        log_warning("other users of this machine can see a password that stands in %s",
                    option_name);
        log_hint("Use --password-file, or set %s.", variable);
    } else if (environment_password && *environment_password) {
        server->password = mem_copy_text(environment_password);
    }
    if (strpbrk(server->address, "?#"))
        return error_set(err, STATUS_LOCAL, "the URL of %s takes no parameters", option_name);
    return !server->password_file ||
           secret_read_file(server->password_file, "password", &server->password, err);
}

void server_url_release(struct server_url *server)
{
    free(server->address);
    free(server->user);
    free(server->password);
}
