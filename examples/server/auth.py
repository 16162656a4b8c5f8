"""Who is signed in, and what they can reach: their own threads and their own memory."""

from typing import Any

from langgraph_sdk import Auth

from langgraph_amem import guard_store

# Stand-ins. In a deployment, check the token with your identity provider.
USERS = {"Bearer al-token": "al@example.com", "Bearer bo-token": "bo@example.com"}

auth = Auth()
guard_store(auth)  # Without this, the /store routes show and change every user's notes.


@auth.authenticate
async def authenticate(authorization: str | None) -> str:
    if authorization not in USERS:
        raise Auth.exceptions.HTTPException(401, "Send the header Authorization: Bearer al-token")
    return USERS[authorization]


@auth.on
async def owner_only(ctx: Auth.types.AuthContext, value: Any) -> dict[str, str]:
    """Threads, runs, scheduled runs and assistants belong to whoever made them."""
    owner = {"owner": ctx.user.identity}
    value.setdefault("metadata", {}).update(owner)
    return owner
