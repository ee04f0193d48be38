"""One of each kind of secret, for the tests of every path that redacts."""

SECRET_VARIABLES = {
    "SHOP_API_KEY": "8-chars!\r",
    "SIGNING_KEY": "twelve-chars",
    "SORT_KEY": "by-price",
}
SECRETS = {
    "Wrong key sk-proj-a1b2c3d4.": "Wrong key ***.",
    "GET /v1?api_key=a1b2&page=2": "GET /v1?api_key=***&page=2",
    "{'auth': 'Bearer 17|a1b2:c3d4%e5'}": "{'auth': 'Bearer ***'}",
    "No https://a1b2@git.test:8443/repo": "No https://***@git.test:8443/repo",
    "No https://me:a1b2@git.test/repo": "No https://me:***@git.test/repo",
    "No https://me@corp:a1b2@git.test/repo": "No https://me@corp:***@git.test/repo",
    "Sent 8-chars! and twelve-chars": "Sent *** and ***",
    "A task-management list, by-price": "A task-management list, by-price",
}
"""Each text, and how it may be shown."""
