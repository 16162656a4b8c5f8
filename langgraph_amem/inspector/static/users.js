// The dialog that picks a user, or another namespace that holds notes.

import { ask } from "./api.js";
import { arrowKeys, byId, closeOnBackdrop, debounced, el, fill } from "./dom.js";
import { empty, number, plural, section } from "./parts.js";

export function watchUsers(onPick) {
  const [dialog, search] = [byId("users-dialog"), byId("user-search")];
  let entered = false; // Enter can come before the list that it means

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
    if (!found) return;
    const more = found.total - found.users.length;
    fill(
      byId("users"),
      section("Users", found.users.filter((user) => user.is_user).map(row)),
      section("Other namespaces", found.users.filter((user) => !user.is_user).map(row)),
      more > 0 && empty(`${number(more)} more. Type to narrow the list.`),
      found.total === 0 && empty("No such user has notes."),
    );
    if (entered && dialog.open) byId("users").querySelector(".row")?.click();
    entered = false;
  }

  byId("user").addEventListener("click", () => {
    search.value = "";
    entered = false;
    dialog.showModal();
    list();
  });
  search.addEventListener("input", debounced(list));
  search.addEventListener("keydown", ({ key }) => {
    entered = key === "Enter";
    if (entered) list();
  });
  arrowKeys(dialog);
  closeOnBackdrop(dialog);
}
