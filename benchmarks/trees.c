/* Call-heavy work: builds, walks and frees binary trees through the C library. */
#include <stdio.h>
#include <stdlib.h>

struct tree {
    struct tree *left, *right;
};

__attribute__((noipa)) struct tree *grow(int depth)
{
    struct tree *tree = malloc(sizeof *tree);
    tree->left = depth ? grow(depth - 1) : NULL;
    tree->right = depth ? grow(depth - 1) : NULL;
    return tree;
}

__attribute__((noipa)) long size(const struct tree *tree)
{
    return tree ? 1 + size(tree->left) + size(tree->right) : 0;
}

__attribute__((noipa)) void fell(struct tree *tree)
{
    if (tree->left)
        fell(tree->left);
    if (tree->right)
        fell(tree->right);
    free(tree);
}

int main(int count, char **arguments)
{
    long nodes = 0;
    for (int round = atoi(arguments[1]); round > 0; round--) {
        struct tree *tree = grow(14);
        nodes += size(tree);
        fell(tree);
    }
    printf("%ld nodes\n", nodes);
    return 0;
}
