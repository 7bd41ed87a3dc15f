export const $ = (selector, root = document) => root.querySelector(selector);

/** Make `list` show `items`. Its elements are used again, so that the focus stays where it is. */
export function fill(list, template, items, update) {
  while (list.children.length > items.length) list.lastElementChild.remove();
  while (list.children.length < items.length) {
    list.append($(template).content.firstElementChild.cloneNode(true));
  }
  items.forEach((item, index) => update(list.children[index], item, index));
}
