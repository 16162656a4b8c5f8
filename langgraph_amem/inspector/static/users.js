// The dialog that picks a user, or another namespace that holds notes.

import { ask } from "./api.js";
import { arrowKeys, byId, closeOnBackdrop, debounced, el, fill } from "./dom.js";
import { empty, number, plural, section } from "./parts.js";

export function watchUsers(onPick) {
  const [dialog, search] = [byId("users-dialog"), byId("user-search")];

  function row(user) {
    const onclick = () => {
      dialog.close();
      onPick(user.ns);
    };
    const notes = el("span.quiet", plural(user.notes, "note"));
    return el("button.row.user", { onclick }, el("bdi", user.name), notes);
  }

  async function list() {
    const found = await ask("users", { q: search.value }, "picker");
    if (!found) return false;
    const more = found.total - found.users.length;
    fill(
      byId("users"),
      section("Users", found.users.filter((user) => user.is_user).map(row)),
      section("Other namespaces", found.users.filter((user) => !user.is_user).map(row)),
      more > 0 && empty(`${number(more)} more. Type to narrow the list.`),
      found.total === 0 && empty("No such user has notes."),
    );
    return true;
  }

  byId("user").addEventListener("click", () => {
    search.value = "";
    dialog.showModal();
    list();
  });
  search.addEventListener("input", debounced(list));
  search.addEventListener("keydown", async ({ key }) => {
    if (key === "Enter" && (await list())) byId("users").querySelector(".row")?.click();
  });
  arrowKeys(dialog);
  closeOnBackdrop(dialog);
}
