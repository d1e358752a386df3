/*
 * tls.c
 *		TLS to a broker, through OpenSSL.
 */
#include "postgres.h"

#include <arpa/inet.h>
#include <openssl/err.h>
#include <openssl/pkcs12.h>
#include <openssl/x509v3.h>
#include <sys/stat.h>

#include "log/gateway_options.h"
#include "log/kafka/protocol/tls.h"

typedef bool (*TlsSetter)(SSL_CTX *context, const char *value, const Gateway *gateway);

const char *
tls_error(const SSL *session)
{
	int system_error = errno;
	unsigned long code = ERR_peek_error();
	const char *reason = ERR_reason_error_string(code);
	long verdict = session ? SSL_get_verify_result(session) : X509_V_OK;

	ERR_clear_error();
	if (code == 0)
		return system_error ? strerror(system_error) : "the connection was closed";
	if (ERR_GET_LIB(code) == ERR_LIB_SYS)
		return strerror(ERR_GET_REASON(code));
	if (reason == NULL)
		return psprintf("OpenSSL error %lu", code);
	return verdict == X509_V_OK ?
			   reason :
			   psprintf("%s (%s)", reason, X509_verify_cert_error_string(verdict));
}

/* Never NULL, or OpenSSL would ask for a password on the server's terminal. */
static char *
password(const Gateway *gateway, const char *option)
{
	const char *value = kafka_option(gateway, option);

	return pstrdup(value ? value : "");
}

static bool
set_ca_location(SSL_CTX *context, const char *path, const Gateway *gateway)
{
	struct stat file;

	if (strcmp(path, "probe") == 0)
		return SSL_CTX_set_default_verify_paths(context);
	if (stat(path, &file) == 0 && S_ISDIR(file.st_mode))
		return SSL_CTX_load_verify_locations(context, NULL, path);
	return SSL_CTX_load_verify_locations(context, path, NULL);
}

/* Either all are trusted authorities, or the first is our own and the rest are its chain. */
static bool
add_certificates(SSL_CTX *context, const char *pem, bool are_authorities)
{
	BIO *input = BIO_new_mem_buf(pem, -1);
	X509 *certificate;
	bool ok = true;
	int count = 0;

	while (input && (certificate = PEM_read_bio_X509(input, NULL, NULL, "")) != NULL)
	{
		if (are_authorities)
			ok &= X509_STORE_add_cert(SSL_CTX_get_cert_store(context), certificate) == 1;
		else if (count == 0)
			ok &= SSL_CTX_use_certificate(context, certificate) == 1;
		else
			ok &= SSL_CTX_add1_chain_cert(context, certificate) == 1;
		X509_free(certificate);
		count++;
	}
	BIO_free(input);
	return ok && count > 0;
}

static bool
set_ca_pem(SSL_CTX *context, const char *pem, const Gateway *gateway)
{
	return add_certificates(context, pem, true);
}

static bool
set_crl_location(SSL_CTX *context, const char *path, const Gateway *gateway)
{
	return SSL_CTX_load_verify_locations(context, path, NULL) &&
		   X509_STORE_set_flags(SSL_CTX_get_cert_store(context), X509_V_FLAG_CRL_CHECK);
}

static bool
set_certificate_location(SSL_CTX *context, const char *path, const Gateway *gateway)
{
	return SSL_CTX_use_certificate_chain_file(context, path);
}

static bool
set_certificate_pem(SSL_CTX *context, const char *pem, const Gateway *gateway)
{
	return add_certificates(context, pem, false);
}

static bool
use_key(SSL_CTX *context, char *key_password, const char *pem, const char *path)
{
	BIO *input = pem ? BIO_new_mem_buf(pem, -1) : BIO_new_file(path, "r");
	EVP_PKEY *key = input ? PEM_read_bio_PrivateKey(input, NULL, NULL, key_password) : NULL;
	bool ok = key && SSL_CTX_use_PrivateKey(context, key);

	EVP_PKEY_free(key);
	BIO_free(input);
	return ok;
}

static bool
set_key_location(SSL_CTX *context, const char *path, const Gateway *gateway)
{
	return use_key(context, password(gateway, "ssl.key.password"), NULL, path);
}

static bool
set_key_pem(SSL_CTX *context, const char *pem, const Gateway *gateway)
{
	return use_key(context, password(gateway, "ssl.key.password"), pem, NULL);
}

static bool
set_keystore_location(SSL_CTX *context, const char *path, const Gateway *gateway)
{
	const char *store_password = password(gateway, "ssl.keystore.password");
	BIO *input = BIO_new_file(path, "rb");
	PKCS12 *store = input ? d2i_PKCS12_bio(input, NULL) : NULL;
	EVP_PKEY *key = NULL;
	X509 *certificate = NULL;
	STACK_OF(X509) *chain = NULL;
	bool ok = store && PKCS12_parse(store, store_password, &key, &certificate, &chain) &&
			  certificate && SSL_CTX_use_cert_and_key(context, certificate, key, chain, 1);

	sk_X509_pop_free(chain, X509_free);
	X509_free(certificate);
	EVP_PKEY_free(key);
	PKCS12_free(store);
	BIO_free(input);
	return ok;
}

static bool
set_ciphers(SSL_CTX *context, const char *list, const Gateway *gateway)
{
	return SSL_CTX_set_cipher_list(context, list);
}

static bool
set_curves(SSL_CTX *context, const char *list, const Gateway *gateway)
{
	return SSL_CTX_set1_curves_list(context, pstrdup(list));
}

static bool
set_signature_algorithms(SSL_CTX *context, const char *list, const Gateway *gateway)
{
	return SSL_CTX_set1_sigalgs_list(context, pstrdup(list));
}

static const struct
{
	const char *option;
	TlsSetter set;
} setters[] = {
	{"ssl.ca.location", set_ca_location},
	{"ssl.ca.pem", set_ca_pem},
	{"ssl.crl.location", set_crl_location},
	{"ssl.certificate.location", set_certificate_location},
	{"ssl.certificate.pem", set_certificate_pem},
	{"ssl.key.location", set_key_location},
	{"ssl.key.pem", set_key_pem},
	{"ssl.keystore.location", set_keystore_location},
	{"ssl.cipher.suites", set_ciphers},
	{"ssl.curves.list", set_curves},
	{"ssl.sigalgs.list", set_signature_algorithms},
};

SSL_CTX *
tls_context_create(const Gateway *gateway, const char **error)
{
	SSL_CTX *context = SSL_CTX_new(TLS_client_method());

	if (context == NULL)
	{
		*error = psprintf("could not set up TLS: %s", tls_error(NULL));
		return NULL;
	}
	SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
	SSL_CTX_set_mode(context, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER);
	if (kafka_option_bool(gateway, "enable.ssl.certificate.verification"))
		SSL_CTX_set_verify(context, SSL_VERIFY_PEER, NULL);
	if (!kafka_option(gateway, "ssl.ca.location") && !kafka_option(gateway, "ssl.ca.pem"))
		SSL_CTX_set_default_verify_paths(context);

	for (size_t i = 0; i < lengthof(setters); i++)
	{
		const char *value = kafka_option(gateway, setters[i].option);

		ERR_clear_error();
		if (value && !setters[i].set(context, value, gateway))
		{
			SSL_CTX_free(context);
			*error = psprintf("could not use gateway option \"%s\": %s", setters[i].option,
							  tls_error(NULL));
			return NULL;
		}
	}
	return context;
}

SSL *
tls_session_create(SSL_CTX *context, const Gateway *gateway, pgsocket socket, const char *host)
{
	bool checks_name = kafka_option_is(gateway, "ssl.endpoint.identification.algorithm", "https");
	struct in6_addr number;
	bool is_number = inet_pton(AF_INET, host, &number) || inet_pton(AF_INET6, host, &number);
	SSL *session = SSL_new(context);
	bool ok = session && SSL_set_fd(session, socket);

	if (ok && !is_number)
		ok = SSL_set_tlsext_host_name(session, host);
	if (ok && checks_name)
		ok = is_number ? X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(session), host) :
						 SSL_set1_host(session, host);
	if (ok)
		return session;
	SSL_free(session);
	return NULL;
}
