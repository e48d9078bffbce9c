"""Takes URLs apart, and keeps their credentials out of anything that is shown."""

import re
from dataclasses import dataclass, field
from urllib.parse import quote, unquote

# A password may hold a bare "/", as AWS's keys do. But "host:8000/train@128" is a port and a path, unless the
# host is a bucket.
_URL = re.compile(
    r"(?P<scheme>(?P<buckets>(?i:s3[an]?|gc?s))|[A-Za-z][A-Za-z0-9+.:-]*)://"
    r"(?:(?P<user>[^/?]*|[^/:@?\[]*:(?(buckets)|(?![0-9]+(?:[/?]|$)))[^@]*)@)?"
    r"(?P<host>[^/?]*)(?P<rest>.*)",
    re.DOTALL,
)
_OPTIONS = re.compile(r"\?(?=[\w.-]+=)")  # Outside HTTP, any other "?" belongs to a glob.
_QUERY_OR_USER = re.compile(r"\?[\w.-]+=[^\s'\"]*|(?<=://)[^/\s]*@")
_DELIMITERS = re.compile(r"""[/?#@:\[\]\\'"\s]""")  # Where another library may cut a password, or escape it.
_FILE_SET = re.compile(r"@[0-9]+(?:\.[A-Za-z][^/@]*)?$")
_PORT = re.compile(r"[^\[]*:[0-9]+")
_PLAIN_OPTIONS = ("region", "scheme", "endpoint_override", "user")
# What S3, CloudFront, Google and Azure add to a URL that they sign.
_SIGNATURE = re.compile(r"(?:^|&)(?:x-amz-signature|x-goog-signature|signature|sig)=", re.IGNORECASE)
_SIGNING = re.compile(
    r"(?:x-(?:amz|goog)-[\w-]+|awsaccesskeyid|googleaccessid|key-pair-id|policy|expires|signature|sig|sk?[et])=",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Address:
    """A URL without its path: scheme, host, user and query."""

    scheme: str
    host: str = field(default="", repr=False)
    user: str = field(default="", repr=False)
    query: str = field(default="", repr=False)
    # In "me:p@ss/w@host/a" and "me:80/w@host/a", all before the last "@" may be a user and a password. Such a URL is
    # read the usual way, but no message shows that part until a file has been found there.
    maybe_password: str | None = field(default=None, repr=False)

    @property
    def is_http(self) -> bool:
        return self.scheme in ("http", "https")

    @property
    def shown(self) -> str:
        # Azure writes the container where other URLs have the user.
        container = self.user if self.scheme.startswith("abfs") and ":" not in self.user else ""
        return f"{self.scheme}://{container}{'@' if container else ''}{self.host}"

    @property
    def unsigned_query(self) -> str:
        """What stays the same when the URL is signed anew."""
        if not _SIGNATURE.search(self.query):
            return self.query
        return "&".join(option for option in self.query.split("&") if not _SIGNING.match(option))

    def with_credentials(self, path: str) -> str:
        user = f"{quote(self.user, safe=':%')}@" if self.user else ""
        return f"{self.scheme}://{user}{self.host}{path}{'?' if self.query else ''}{self.query}"

    def without_credentials(self, path: str) -> str:
        """Some of fsspec's filesystems leave a URL's user and query in the path."""
        path = path.replace(f"{self.user}@", "", 1) if ":" in self.user else path
        return path.removesuffix(f"?{self.query}") if self.query else path

    def censor(self, text: str) -> str:
        """Another library's message, without the credentials that it may quote."""
        options = (option.partition("=") for option in self.query.split("&"))
        # Short values, such as "r" or "3600", are no secrets, and would match all over a message.
        values = (value or key for key, _, value in options if key not in _PLAIN_OPTIONS)
        secrets = [value for value in values if len(value) > 5]
        if f"{self.user}@" not in self.shown:
            secrets += self.user.split(":", 1)
        doubtful = self.maybe_password or ""
        password = f"{self.user.partition(':')[2]}/{doubtful}"
        secrets += [doubtful, *_DELIMITERS.split(password), *_DELIMITERS.split(unquote(password))]
        for secret in sorted(filter(None, secrets), key=len, reverse=True):
            for spelling in (secret, unquote(secret), quote(secret, safe=":%", errors="surrogateescape")):
                # Without regard to case: a part that was taken for a host comes back in lower case.
                text = re.sub(rf"(?i)(?<![a-z0-9]){re.escape(spelling)}(?![a-z0-9])", "***", text)
        return _QUERY_OR_USER.sub("", text)


def split_url(text: str) -> tuple[Address, str] | None:
    """A URL's address and its path, as written. None if `text` is not a URL."""
    match = _URL.fullmatch(text)
    if not match:
        return None
    scheme, rest = match["scheme"].lower(), match["rest"]
    if scheme in ("http", "https"):
        path, _, query = rest.partition("#")[0].partition("?")
    else:
        path, query, *_ = [*_OPTIONS.split(rest, maxsplit=1), ""]
    user, host = match["user"] or "", match["host"]
    return Address(scheme, host, user, query, _maybe_password(user, host, rest)), path


def censor_chain(url: str, text: str) -> str:
    """`Address.censor` for each link of one of fsspec's URLs, such as "zip://a::ftp://me:secret@host/a.zip"."""
    for address, _ in filter(None, map(split_url, re.split(r"::(?=[A-Za-z][\w+.-]*:[:/])", url))):
        text = address.censor(text)
    return text


def _maybe_password(user: str, host: str, rest: str) -> str | None:
    path, mark, query = rest.partition("?")
    if ":" not in user and (user or not _PORT.fullmatch(host)):
        return None
    rest = _FILE_SET.sub("", path) + mark + query
    return host + rest.rpartition("@")[0] if "@" in rest else None
