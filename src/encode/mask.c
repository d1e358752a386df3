/*
 * mask.c
 *		Codecs that hide a column's values. They work on the text form.
 */
#include "postgres.h"

#include "common/cryptohash.h"
#include "common/sha2.h"
#include "utils/builtins.h"

#include "catalog/secret.h"
#include "encode/mask.h"

#define REDACTED_LENGTH 8
#define MAX_REDACTED_LENGTH 10000

static void
write_sha256(Codec *codec, Datum value, Output output)
{
	const char *salt = codec->state;
	int len;
	const char *text = codec_text(codec, value, &len);
	pg_cryptohash_ctx *hash = pg_cryptohash_create(PG_SHA256);
	uint8 digest[PG_SHA256_DIGEST_LENGTH];
	char hex[PG_SHA256_DIGEST_LENGTH * 2];

	if (pg_cryptohash_init(hash) < 0 ||
		pg_cryptohash_update(hash, (const uint8 *) salt, strlen(salt)) < 0 ||
		pg_cryptohash_update(hash, (const uint8 *) text, len) < 0 ||
		pg_cryptohash_final(hash, digest, sizeof(digest)) < 0)
		elog(ERROR, "could not compute SHA-256: %s", pg_cryptohash_error(hash));
	pg_cryptohash_free(hash);

	put_string(output, hex, (int) hex_encode((char *) digest, sizeof(digest), hex));
}

static void
write_redacted(Codec *codec, Datum value, Output output)
{
	put_cstring(output, codec->state);
}

static void
write_truncated(Codec *codec, Datum value, Output output)
{
	int len;
	const char *text = codec_text(codec, value, &len);
	int kept = 0;

	for (int characters = 0; characters < codec->scale && kept < len; characters++)
		kept += pg_utf_mblen((const unsigned char *) text + kept);
	put_string(output, text, kept);
}

/* The N of a rule that is the prefix and N, or -1 for any other. */
static int
rule_length(const char *rule, const char *prefix)
{
	const char *number;
	char *end;
	long length;

	if (pg_strncasecmp(rule, prefix, strlen(prefix)) != 0)
		return -1;
	number = rule + strlen(prefix);
	length = strtol(number, &end, 10);
	return end == number || *end != '\0' || length < 0 || length > PG_INT32_MAX ? -1 : (int) length;
}

void
codec_use_mask(Codec *codec, const char *rule, const char *salt, bool is_key)
{
	int stars;

	codec_use_text(codec, NULL);
	if (pg_strcasecmp(rule, "sha256") == 0)
	{
		codec->write = write_sha256;
		codec->state = utf8_copy(salt_value(salt));
		codec->form = psprintf("sha256 %s %s", codec->form, (char *) codec->state);
		return;
	}

	codec->scale = rule_length(rule, "truncate:");
	stars = pg_strcasecmp(rule, "redact") == 0 ? REDACTED_LENGTH : rule_length(rule, "redact:");
	if (codec->scale < 0 && (stars < 0 || stars > MAX_REDACTED_LENGTH))
		ereport(
			ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("invalid mask \"%s\" for column \"%s\"", rule, codec->column),
			errhint(
				"Use \"sha256\", \"redact\", or \"redact:N\" or \"truncate:N\" with a number of "
				"characters."));
	if (is_key)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("key column \"%s\" cannot take the mask \"%s\"", codec->column, rule),
				errdetail("Different rows would get the same key."), errhint("Use \"sha256\"."));
	if (stars >= 0)
		codec->state = memset(palloc0(stars + 1), '*', stars);
	codec->write = codec->scale < 0 ? write_redacted : write_truncated;
}
