// Package recipes is the code of docs/recipes.md, one file for each recipe. It is
// for copying, so it exports nothing.
package recipes
